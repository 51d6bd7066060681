//! Messages on their way between a client and its server.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, PipeWriter, Write};
use std::sync::mpsc::{Sender, SyncSender};
use std::sync::{Mutex, MutexGuard};

use caisson_policy::Tools;
use caisson_supervisor::Referee;
use serde_json::Value as Json;

use crate::flow::Flow;
use crate::locked;
use crate::message::{self, Bad, INTERNAL_ERROR, INVALID_REQUEST, Message};
use crate::pins::Pins;

const MAX_PENDING: usize = 4096;
/// What a server sends for these is content, as a tool's result is.
const BRING_CONTENT: [&str; 4] =
    ["resources/read", "prompts/get", "sampling/createMessage", "elicitation/create"];

/// Where the client reads.
pub(crate) trait Client: Send + Sync {
    fn message(&self, line: &[u8]);
    /// For its standard error.
    fn log(&self, line: &str);
}

pub(crate) struct Relay {
    pub tools: Tools,
    /// The server's own run.
    pub own: Referee,
    pub flow: Flow,
    pub client: Box<dyn Client>,
    pub server: Mutex<Option<PipeWriter>>,
    pub pins: Mutex<Pins>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    /// By the text of their ids.
    pub pending: HashMap<String, Pending>,
    /// The tools that the server has listed since it last said that they had changed, and whether each is approved.
    pub listed: HashMap<String, bool>,
    /// Answers for the rest of the run: each tool, and whether it was about the flow rule.
    pub cleared: HashSet<(String, bool)>,
    pub denials: usize,
    pub notices: HashSet<String>,
    pub has_client_gone: bool,
}

pub(crate) enum Pending {
    /// A call that the server has not seen yet.
    Held,
    Plain,
    /// With where the answer goes, if the request is the relay's own.
    List {
        is_first_page: bool,
        own: Option<Sender<Json>>,
    },
}

impl Relay {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    /// The run that has the journal and the questions.
    pub(crate) fn referee(&self) -> &Referee {
        match &self.flow {
            Flow::Run(agent) => agent,
            Flow::Mark(_) => &self.own,
        }
    }

    pub(crate) fn send(&self, line: &[u8]) {
        // A server that has gone ends the relay by itself.
        let _ = locked(&self.server).as_mut().map(|server| server.write_all(&[line, b"\n"].concat()));
    }

    /// Returns at the end of the client's messages.
    pub(crate) fn serve_client(&self, mut input: impl BufRead, calls: &SyncSender<Message>) {
        while let Some(message) = message::read(&mut input) {
            match message.and_then(|message| self.admit(message)) {
                Ok(call) if call.method() == Some("tools/call") => drop(calls.send(call)),
                Ok(message) => self.send(&message.line),
                Err(Bad { id, code, why, .. }) => self.client.message(&message::error(&id, code, &why)),
            }
        }
    }

    fn admit(&self, message: Message) -> Result<Message, Bad> {
        let Some(method) = message.method() else { return Ok(message) };
        let bad = |id: &Json, why: &str| {
            Err(Bad { id: id.clone().into(), code: INVALID_REQUEST, why: why.into(), chatter: None })
        };
        let id = message.id().unwrap_or(&Json::Null);
        if let Err(error) = self.note_content(method).and_then(|()| self.share_flow()) {
            return bad(id, &error.to_string());
        }
        let pending = &mut self.state().pending;
        let kind = match method {
            "notifications/cancelled" if id.is_null() => {
                pending.remove(&message.json["params"]["requestId"].to_string());
                return Ok(message);
            }
            _ if id.is_null() && method.starts_with("notifications/") => return Ok(message),
            _ if id.is_null() => return bad(id, "a request needs an id"),
            _ if pending.contains_key(&id.to_string()) => {
                return bad(&Json::Null, "a request has an id that is in use");
            }
            _ if pending.len() >= MAX_PENDING => return bad(id, "too many requests wait for their answers"),
            "tools/call" => Pending::Held,
            "tools/list" => {
                Pending::List { is_first_page: message.json["params"]["cursor"].is_null(), own: None }
            }
            // A tolerant server might take it for one of those.
            _ if method.to_ascii_lowercase().contains("tools") => {
                return bad(id, "there is no such method for tools");
            }
            _ => Pending::Plain,
        };
        pending.insert(id.to_string(), kind);
        Ok(message)
    }

    /// Returns at the end of the server's messages.
    pub(crate) fn serve_server(&self, mut output: impl BufRead) {
        while let Some(message) = message::read(&mut output) {
            match message {
                Ok(message) => self.pass_back(message),
                Err(Bad { chatter: Some(line), .. }) => self.log(&line),
                Err(Bad { id, why, .. }) => self.fail_pending(&id, &format!("of the server's answer, {why}")),
            }
        }
    }

    fn pass_back(&self, mut message: Message) {
        if let Err(error) =
            self.share_flow().and_then(|()| self.note_content(message.method().unwrap_or_default()))
        {
            return self.fail_pending(&Json::Null, &error.to_string());
        }
        if self.scrub_within(&mut message.json) {
            message.rewrite();
        }
        match (message.method(), message.id().map(Json::to_string)) {
            (Some("notifications/tools/list_changed"), _) => self.state().listed.clear(),
            (Some(_), _) | (None, None) => {}
            // A client may take "1" for 1, so only the very id of a request is its answer.
            (None, Some(id)) => {
                let mut state = self.state();
                let is_held = matches!(state.pending.get(&id), Some(Pending::Held));
                let request = if is_held { None } else { state.pending.remove(&id) };
                drop(state);
                match request {
                    Some(Pending::Plain) => {}
                    Some(Pending::List { is_first_page, own }) => {
                        self.screen_list(&mut message, is_first_page);
                        if let Some(reply) = own {
                            return drop(reply.send(message.json));
                        }
                    }
                    Some(Pending::Held) | None => return,
                }
            }
        }
        self.client.message(&message.line);
    }

    /// Answers the request with this id, or else every one, with an error.
    pub(crate) fn fail_pending(&self, id: &Json, why: &str) {
        let only = Some(id.to_string()).filter(|_| !id.is_null());
        let is_meant = |key: &String, _: &mut Pending| only.as_ref().is_none_or(|only| key == only);
        let failed: Vec<_> = self.state().pending.extract_if(is_meant).collect();
        for (id, _) in failed.into_iter().filter(|it| !matches!(it.1, Pending::List { own: Some(_), .. })) {
            self.client.message(&message::error(
                &serde_json::from_str(&id).unwrap_or_default(),
                INTERNAL_ERROR,
                why,
            ));
        }
    }

    pub(crate) fn log(&self, line: &str) {
        self.client.log(&self.scrub(line).unwrap_or_else(|| line.to_owned()));
    }

    /// What the agent has read counts for the server's own requests, and what the server has read for the agent.
    pub(crate) fn share_flow(&self) -> Result<(), caisson_supervisor::Error> {
        self.own.untrusted().map_or(Ok(()), |source| self.flow.note(&source))?;
        self.flow.untrusted().iter().for_each(|source| self.own.note_untrusted(source));
        Ok(())
    }

    fn note_content(&self, method: &str) -> Result<(), caisson_supervisor::Error> {
        let is_untrusted = BRING_CONTENT.contains(&method) && self.tools.is_untrusted(None);
        if is_untrusted {
            self.flow.note(&format!("{method} of the MCP server {}", self.tools.server))
        } else {
            Ok(())
        }
    }

    fn scrub(&self, text: &str) -> Option<String> {
        let own = self.own.scrub(text);
        self.referee().scrub(own.as_deref().unwrap_or(text)).or(own)
    }

    /// Returns whether there was a secret.
    fn scrub_within(&self, json: &mut Json) -> bool {
        match json {
            Json::String(text) => self.scrub(text).map(|scrubbed| *text = scrubbed).is_some(),
            Json::Number(number) => {
                self.scrub(&number.to_string()).map(|scrubbed| *json = scrubbed.into()).is_some()
            }
            Json::Array(items) => items.iter_mut().fold(false, |found, item| self.scrub_within(item) | found),
            Json::Object(fields) => {
                let mut found = false;
                for (name, mut value) in std::mem::take(fields) {
                    let scrubbed = self.scrub(&name);
                    found |= self.scrub_within(&mut value) | scrubbed.is_some();
                    fields.insert(scrubbed.unwrap_or(name), value);
                }
                found
            }
            _ => false,
        }
    }
}
