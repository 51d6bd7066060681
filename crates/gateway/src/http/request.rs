//! A request may be for the judged host and no other.

use caisson_policy::Destination;
use hyper::header::{HOST, HeaderValue, UPGRADE};
use hyper::http::uri::Authority;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Uri};

use crate::context::Context;

/// Checks each place that names a host, and leaves `Host` as the only one. A refusal is reported.
pub(super) fn check<B>(
    context: &Context,
    destination: &Destination,
    request: &mut Request<B>,
) -> Result<(), String> {
    let refuse = |reason: &str| {
        context.report_misuse(destination, reason);
        reason.to_owned()
    };
    let check_authority = |field, authority: &Authority| {
        let port = &authority.as_str()[authority.as_str().len().min(authority.host().len())..];
        let plain = authority.as_str().starts_with(authority.host()) && !authority.as_str().contains('@');
        let same_port = port.is_empty() || port == format!(":{}", destination.port);
        context.check_claim(
            destination,
            field,
            if plain && same_port { authority.host() } else { authority.as_str() },
        )
    };
    if request.method() == Method::CONNECT {
        return Err(refuse("CONNECT would use it as a proxy to other hosts"));
    }
    if let Some(authority) = request.uri().authority() {
        check_authority("a request line", authority)?;
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    match request.headers().get_all(HOST).iter().collect::<Vec<_>>()[..] {
        [host] => {
            let authority =
                Authority::try_from(host.as_bytes()).map_err(|_| refuse("a Host header is malformed"))?;
            check_authority("a Host header", &authority)
        }
        // HTTP/1.0 needs none, and without one the server would pick its default site.
        [] => {
            let host = HeaderValue::try_from(destination.to_string())
                .map_err(|_| refuse("a request has no Host header"))?;
            request.headers_mut().insert(HOST, host);
            Ok(())
        }
        _ => Err(refuse("a request has several Host headers")),
    }
}

/// After any other upgrade, h2c above all, the connection would carry requests that nobody checks.
pub(super) fn keep_only_websocket_upgrade<B>(request: &mut Request<B>) -> Option<OnUpgrade> {
    let offers: Vec<_> = request.headers().get_all(UPGRADE).iter().collect();
    if matches!(offers[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Some(hyper::upgrade::on(request));
    }
    request.headers_mut().remove(UPGRADE);
    None
}
