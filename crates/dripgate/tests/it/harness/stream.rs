//! A streamed reply, read as it comes.

use std::time::Duration;

use super::{Call, within_timeout};

pub struct Stream {
    pub response: reqwest::Response,
    /// All that has come.
    pub text: String,
}

impl Call {
    /// Returns once the headers of a successful reply have come. Dropping it hangs up.
    pub async fn follow(&self) -> Stream {
        // A timeout on the whole reply would depend on how far a test moves the runtime's clock.
        let response =
            within_timeout(self.request().timeout(Duration::from_hours(1)).send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        Stream { response, text: String::new() }
    }
}

impl Stream {
    pub async fn until(&mut self, words: &str) {
        self.until_count(words, 1).await;
    }

    /// Reads until `words` have come `count` times.
    pub async fn until_count(&mut self, words: &str, count: usize) {
        while self.text.matches(words).count() < count {
            let chunk = within_timeout(self.response.chunk()).await.unwrap();
            let chunk = chunk.unwrap_or_else(|| panic!("no {words:?} in {}", self.text));
            self.text.push_str(&String::from_utf8_lossy(&chunk));
        }
    }
}
