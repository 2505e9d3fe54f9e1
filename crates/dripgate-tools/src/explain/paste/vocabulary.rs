//! The words by which an error is found in free text. What they mean is the classifier's to say.

/// Error types, with the status that each comes with.
pub const KINDS: [(&str, u16); 16] = [
    ("invalid_request_error", 400),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("conflict_error", 409),
    ("request_too_large", 413),
    ("rate_limit_error", 429),
    ("api_error", 500),
    ("timeout_error", 504),
    ("overloaded_error", 529),
    // Bedrock, in a reply and in a stream
    ("ThrottlingException", 429),
    ("throttlingException", 429),
    ("AccessDeniedException", 403),
    // Vertex
    ("RESOURCE_EXHAUSTED", 429),
    // Foundry
    ("RateLimitReached", 429),
];

pub const CODES: [&str; 4] = [
    "ramp_limit_exceeded",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "schema_compilation_rate_limit_exceeded",
];

/// How messages begin, with the status that each comes with. A remark such as "we send 5 requests
/// per minute" must not pass for one.
pub const OPENINGS: [(&str, u16); 23] = [
    ("This request would exceed ", 429),
    ("Number of concurrent requests ", 429),
    ("You have reached your API ", 429),
    ("You have reached your specified ", 400),
    ("Your credit balance is ", 400),
    ("Overloaded", 529),
    ("Request exceeds the maximum size", 413),
    ("invalid x-api-key", 401),
    ("Invalid bearer token", 401),
    ("Too Many Requests", 429),
    // The clouds
    ("Too many tokens", 429),
    ("Too many requests", 429),
    ("Quota exceeded for ", 429),
    ("Rate limit of ", 429),
    // Claude Code
    ("Credit balance is ", 400),
    ("You've hit your ", 429),
    ("Claude AI usage limit ", 429),
    ("Rate limit reached", 429),
    ("Server is temporarily limiting ", 429),
    ("is experiencing high load", 529),
    ("Invalid API key", 401),
    // dripgate
    ("This request cannot be sent ", 429),
    ("Requests in flight could ", 429),
];
