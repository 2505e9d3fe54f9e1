//! Figures and paragraphs for people to read.

const WIDTH: usize = 96;

/// With commas between the thousands.
pub fn grouped(figure: u64) -> String {
    match figure {
        0..1_000 => figure.to_string(),
        _ => format!("{},{:03}", grouped(figure / 1_000), figure % 1_000),
    }
}

/// Such as `1 line` or `2,000 lines`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `text` after `lead`, broken into lines that hang under its first word.
pub fn hanging(lead: &str, text: &str) -> String {
    let indent = lead.chars().count();
    let (mut out, mut column) = (lead.to_owned(), indent);
    for word in text.split_whitespace() {
        let width = word.chars().count();
        if column > indent && column + width >= WIDTH {
            out.push('\n');
            out.push_str(&" ".repeat(indent));
            column = indent;
        } else if column > indent {
            out.push(' ');
            column += 1;
        }
        out.push_str(word);
        column += width;
    }
    out
}
