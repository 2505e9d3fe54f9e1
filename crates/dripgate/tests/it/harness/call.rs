//! A Messages request, and its reply read whole.

use http::HeaderMap;
use serde_json::{Value, json};

pub fn client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

#[derive(Clone)]
pub struct Call {
    pub url: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Call {
    /// A small request to the server at `base`, under the key `test`.
    pub fn to(base: &str) -> Call {
        let messages = json!([{ "role": "user", "content": "Hello" }]);
        let body =
            json!({ "model": "claude-sonnet-4-5", "max_tokens": 1024, "messages": messages });
        let call = Call { url: format!("{base}/v1/messages"), headers: HeaderMap::new(), body };
        call.header("x-api-key", "test")
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Call {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub fn emulate(self, directive: &str) -> Call {
        self.header("dripgate-emulate", directive)
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Call {
        self.body[key] = value.into();
        self
    }

    /// Returns once the reply's headers have come.
    pub async fn open(&self) -> reqwest::Response {
        let request = client().post(&self.url).headers(self.headers.clone());
        request.body(self.body.to_string()).send().await.unwrap()
    }

    pub async fn send(&self) -> Reply {
        Reply::read(self.open().await).await
    }
}

impl Reply {
    pub async fn read(response: reqwest::Response) -> Reply {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Reply { status, headers, text: response.text().await.unwrap() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}
