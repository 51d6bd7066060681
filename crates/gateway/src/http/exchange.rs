//! One request and its answer, through every stage.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use percent_encoding::percent_decode_str;

use super::body::Body;
use super::credentials::Filled;
use super::link::Route;
use super::passage::Passage;
use super::pool::Unanswered;
use super::response::Scrubbing;
use super::upload::Expectation;
use super::{Transport, Version, Way, credentials, issuer, refusal, request, upload, websocket};
use crate::context::{Context, Failure};
use crate::locked;
use crate::messages::{Answer, Ask};
use crate::outgoing::Outgoing;

/// The path that the explicit proxy answers itself.
const EXPLAIN: &str = "/why";

/// An `Err` breaks the client's request off, just as the server broke the gateway's.
pub(super) async fn run(
    context: &Arc<Context>,
    way: &Way,
    mut request: Request<Incoming>,
    raw_head: &[u8],
) -> Result<Response<Body>, h2::Error> {
    let client_upgrade =
        websocket::keep_only_this_upgrade(&mut request).filter(|_| way.version == Version::One);
    let (head, mut body) = request.map(Body::Untouched).into_parts();
    match pass(context, way, head, &mut body, raw_head, client_upgrade).await {
        Ok(response) => Ok(response),
        Err(Unanswered::Failed(failure)) => {
            way.has_refused.store(true, Ordering::Relaxed);
            if way.version == Version::Two {
                tokio::spawn(refusal::linger_on_stream(body));
            }
            Ok(refusal::response(&failure, way.version))
        }
        Err(Unanswered::BrokenOff) => Err(h2::Reason::INTERNAL_ERROR.into()),
        Err(Unanswered::TurnedAway) => Err(h2::Reason::REFUSED_STREAM.into()),
    }
}

/// `body` is taken only once the request has been judged.
async fn pass(
    context: &Arc<Context>,
    way: &Way,
    mut head: Parts,
    body: &mut Body,
    raw_head: &[u8],
    client_upgrade: Option<OnUpgrade>,
) -> Result<Response<Body>, Unanswered> {
    let (approved, transport) = match &way.target {
        Some((approved, transport)) => (Cow::Borrowed(approved), *transport),
        None if head.uri.host().is_none() && head.uri.path() == EXPLAIN => {
            return Ok(explain(context, &head).await?);
        }
        None => request::target(context, &head)
            .await
            .map(|(approved, transport)| (Cow::Owned(approved), transport))?,
    };
    let destination = approved.destination();
    request::settle(context, &approved, &mut head, raw_head)?;
    let (method, uri) = (head.method.clone(), head.uri.clone());
    let (rule, minds_flow) = context.approve_request(&approved, method.as_str(), uri.path()).await?;
    let outgoing = || Outgoing::request(context, destination, method.as_str(), uri.path(), minds_flow);
    if context.vault.is_endpoint(destination, uri.path()) {
        let mut body = body.take();
        if let Some(outgoing) = outgoing() {
            body = upload::screen(body, outgoing, true).await?;
        }
        let passage = Passage::begin(context, destination, &head, rule, Vec::new());
        let answer = issuer::answer(context, &approved, transport, head, body).await?;
        return Ok(answer.map(|body| body.counted(&passage, |it| &it.received)));
    }

    let (mut scrubbing, mut filled) = (None, Filled::default());
    let carries_password = || {
        transport == Transport::Plain
            && context.proxies.plain_password().is_some()
            && context.proxies.choose(destination).is_some()
    };
    if let Some(scope) =
        context.vault.scope(destination).or_else(|| carries_password().then(|| context.vault.bare_scope()))
    {
        // First, since a signature covers the headers.
        scrubbing = Some(Scrubbing::prepare(scope.clone(), &mut head));
        filled = credentials::fill(context, &scope, destination, transport, &mut head, body).await?;
    }
    let Filled { chunks, grants, secrets } = filled;
    let mut request = Request::from_parts(head, body.take());
    let expectation = Expectation::of(&mut request);
    let (mut head, mut body) =
        request.map(|body| upload::prepare(body, expectation.as_ref(), chunks)).into_parts();
    if context.traces.is_some() {
        // Compressed frames could not be searched.
        head.headers.remove(hyper::header::SEC_WEBSOCKET_EXTENSIONS);
    }
    if let Some(outgoing) = outgoing() {
        body = upload::screen(body, outgoing, expectation.is_none()).await?;
    }
    let passage = Passage::begin(context, destination, &head, rule, secrets);
    let request = Request::from_parts(head, body.counted(&passage, |it| &it.sent));

    let route =
        Route { approved: &approved, transport, version: way.version, is_upgrade: client_upgrade.is_some() };
    let dialled = locked(&way.dialled).take();
    let mut response = context.pool.send(context, route, &way.lease, dialled, request).await?;
    let _ = passage.status.set(response.status());
    context.note_reading(destination, Some((method.as_str(), uri.path())));
    expectation.into_iter().for_each(|expectation| expectation.settle(response.status()));
    if response.status() == StatusCode::UNAUTHORIZED {
        for (secret, grant) in grants {
            context.renewals.doubt(secret, grant).await;
        }
    }

    let unfit = |why: &str| context.unreachable(destination, why);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client_upgrade.ok_or_else(|| unfit("it switched protocols unasked"))?;
        *locked(&way.upgraded) =
            Some(websocket::join(client, &mut response, scrubbing.as_ref(), outgoing()).map_err(unfit)?);
    }
    let response = match scrubbing {
        Some(scrubbing) => scrubbing.apply(context, destination, response).await.map_err(unfit)?,
        None => response.map(Body::Untouched),
    };
    Ok(response.map(|body| body.counted(&passage, |it| &it.received)))
}

/// The query is what `caisson why` was asked, inside the run.
async fn explain(context: &Context, request: &Parts) -> Result<Response<Body>, Failure> {
    let target = percent_decode_str(request.uri.query().unwrap_or_default()).decode_utf8_lossy();
    match context.supervisor.ask(Ask::Explain(target.into())).await {
        Ok((Answer::Text(json), _)) => Ok(refusal::own(StatusCode::OK, "application/json", json)),
        _ => Err(Failure::Unreachable("the supervisor gave no answer".into())),
    }
}
