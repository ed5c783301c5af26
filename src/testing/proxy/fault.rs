use std::{fmt, pin::Pin, time::Duration};

use bytes::Bytes;
use http::{Response, header::RETRY_AFTER};

/// What a [`Proxy`](super::Proxy) does with one request.
#[non_exhaustive]
pub enum Fault {
    /// Forwards the request unchanged.
    None,
    /// Forwards the request, with half of this delay on the way there and half on the way back.
    RoundTrip(Duration),
    /// Waits, and then goes on with the other fault.
    After(Duration, Box<Fault>),
    /// Answers in the server's place, and forwards nothing. [`status`](Self::status),
    /// [`code`](Self::code) and [`answer`](Self::answer) make the usual answers.
    Answer(Response<Bytes>),
    /// Resets the connection. The server sees nothing.
    LoseRequest,
    /// Forwards the request, and resets the connection in place of the answer.
    LoseAnswer,
    /// Neither forwards nor answers the request.
    Stall,
    /// Resets the connection at once, and delivers the request when the future ends. If the server
    /// answers, the function is called with the answer's status code.
    DeliverLate(Pin<Box<dyn Future<Output = ()> + Send>>, Box<dyn FnOnce(u16) + Send>),
    /// Forwards the request with this body instead of its own, as a mutating webhook might.
    Rewrite(Bytes),
}

impl Fault {
    /// An answer with this code and body. If `code` is not a valid HTTP status code, this returns
    /// `LoseRequest` instead.
    pub fn answer(code: u16, body: impl Into<Bytes>) -> Self {
        Response::builder().status(code).body(body.into()).map_or(Self::LoseRequest, Self::Answer)
    }

    /// An answer in plain text, as from a load balancer.
    pub fn code(code: u16) -> Self {
        Self::answer(code, "not now")
    }

    /// An answer with a `Status` object, as from the API server itself.
    pub fn status(code: u16, message: &str) -> Self {
        let status = serde_json::json!({
            "kind": "Status", "apiVersion": "v1", "status": "Failure",
            "code": code, "message": message,
        });
        Self::answer(code, status.to_string())
    }

    /// Gives an [`Answer`](Self::Answer) the header `Retry-After`. Any other fault stays as it is.
    #[must_use]
    pub fn retry_after(mut self, seconds: u32) -> Self {
        if let Self::Answer(answer) = &mut self {
            answer.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        self
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::RoundTrip(delay) => write!(f, "RoundTrip({delay:?})"),
            Self::After(delay, next) => write!(f, "After({delay:?}, {next:?})"),
            Self::Answer(answer) => write!(f, "Answer({answer:?})"),
            Self::LoseRequest => f.write_str("LoseRequest"),
            Self::LoseAnswer => f.write_str("LoseAnswer"),
            Self::Stall => f.write_str("Stall"),
            Self::DeliverLate(..) => f.write_str("DeliverLate(..)"),
            Self::Rewrite(body) => write!(f, "Rewrite({body:?})"),
        }
    }
}
