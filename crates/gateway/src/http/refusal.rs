//! The answers that the gateway gives itself.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Version;
use super::body::Body;
use crate::context::Failure;

/// Tells the gateway's answer from a server's.
const VERDICT: &str = "caisson-verdict";
const TEXT: &str = "text/plain; charset=utf-8";
const LINGER: Duration = Duration::from_secs(2);
const MAX_DISCARDED: u64 = 1 << 20;

pub(super) fn response(failure: &Failure, version: Version) -> Response<Body> {
    let (status, verdict, text) = parts(failure);
    let mut response = own(status, TEXT, text);
    response.headers_mut().insert(VERDICT, HeaderValue::from_static(verdict));
    if version == Version::One {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Closing with a body still on its way would reset the connection, and the client would never read the refusal.
pub(super) async fn linger(client: impl AsyncRead + Unpin) {
    let (mut rest, mut nowhere) = (client.take(MAX_DISCARDED), tokio::io::sink());
    let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut rest, &mut nowhere)).await;
}

/// The same for HTTP/2, where dropping the body resets its stream.
pub(super) async fn linger_on_stream(body: Body) {
    let mut rest = Limited::new(body, MAX_DISCARDED as usize);
    let _ = tokio::time::timeout(LINGER, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
}

pub(super) fn own(status: StatusCode, content_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::Whole(text.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// For a connection that hyper does not have.
pub(crate) fn in_full(failure: &Failure) -> Vec<u8> {
    let (status, verdict, text) = parts(failure);
    let headers = format!(
        "{VERDICT}: {verdict}\r\ncontent-type: {TEXT}\r\ncontent-length: {}\r\nconnection: close",
        text.len()
    );
    format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}").into()
}

fn parts(failure: &Failure) -> (StatusCode, &'static str, String) {
    let text = format!("caisson: {failure}\n");
    match failure {
        Failure::Denied { .. } => (StatusCode::FORBIDDEN, "denied", text),
        Failure::Unreachable(_) => (StatusCode::BAD_GATEWAY, "unreachable", text),
    }
}
