//! Orders from outside: grants, freezing, thawing and killing.

use caisson_journal::{Choice, Event, Topic};
use caisson_policy::{Action, Network, Rule, quoted};
use caisson_sandbox::Change;
use caisson_sys::signal::Signal;

use super::Session;
use crate::control::{Condition, Reply, Request, RunState, Server};
use crate::servers::Stage;
use crate::{Error, explain, locked, network};

/// Enough to empty the queue that a stopped supervisor has gathered.
const MAX_AT_ONCE: usize = 64;
pub(super) const BY_USER: &str = "the user";

impl Session {
    /// An `Err` is the run's own failure. That of an order goes to whoever gave it.
    pub(super) fn obey(&mut self) -> Result<(), Error> {
        for _ in 0..MAX_AT_ONCE {
            let Some((request, client)) = self.control.accept().filter(|_| self.status.is_none()) else {
                break;
            };
            let done = |outcome: Result<(), Error>| outcome.map(|()| Reply::Done);
            let reply = match request {
                Ok(Request::State) => Ok(Reply::State(self.state())),
                Ok(Request::Explain(target)) => explain::in_run(&self.facts, &target).map(Reply::Explanation),
                Ok(Request::Allow { rule, private }) => done(self.grant(&rule, private)),
                Ok(Request::Revoke { rule }) => done(self.revoke(&rule)),
                Ok(Request::Replace(rules)) => done(self.replace(&rules)),
                Ok(Request::Answer { question, choice }) => done(self.answer(question, choice, BY_USER)),
                Ok(Request::Freeze) => self.freeze("you asked for it").map(|()| Ok(Reply::Done))?,
                Ok(Request::Thaw) => done(self.thaw()),
                Ok(Request::Kill) => {
                    self.kill();
                    Ok(Reply::Done)
                }
                Err(error) => Err(error),
            };
            Server::reply(client, reply);
        }
        Ok(())
    }

    pub(super) fn raise_alarm(&mut self, reason: &str) -> Result<(), Error> {
        if self.facts.policy.action() == Action::Freeze {
            return self.freeze(reason);
        }
        self.end_at_once();
        Ok(())
    }

    pub(super) fn kill(&mut self) {
        if !self.is_killed {
            self.events.note_apart(Event::Killed);
        }
        self.end_at_once();
    }

    pub(super) fn end_at_once(&mut self) {
        self.gateway.freeze();
        self.steward.followers.follow(&self.facts, Stage::Over);
        self.is_killed = true;
        self.orders().signal(Signal::KILL, false);
    }

    /// Returns how many processes could not be held, and were killed. `None` if the command has ended.
    pub(super) fn await_stillness(&mut self) -> Result<Option<usize>, Error> {
        loop {
            match self.sandbox.next_change()? {
                Change::Frozen { killed } => return Ok(Some(killed)),
                Change::Stopped => {}
                Change::Ended(status) => {
                    self.status = Some(status);
                    return Ok(None);
                }
            }
        }
    }

    /// The network goes first: holding the processes takes a moment, in which they still run.
    fn freeze(&mut self, reason: &str) -> Result<(), Error> {
        if self.frozen.is_some() || self.status.is_some() {
            return Ok(());
        }
        self.gateway.freeze();
        self.orders().freeze();
        self.steward.followers.follow(&self.facts, Stage::Frozen);
        let Some(killed) = self.await_stillness()? else { return Ok(()) };
        self.terminal.iter_mut().for_each(crate::terminal::Terminal::hand_back);
        self.questions.pause();
        self.events.set_handed_back(true);
        self.events.note_apart(Event::frozen(self.frozen.insert(reason.to_owned()).clone()));
        if killed > 0 {
            let message = "a process could not be held, and was killed";
            self.events.note_apart(Event::notice(message, "that happens to one under a debugger"));
        }
        Ok(())
    }

    fn thaw(&mut self) -> Result<(), Error> {
        if self.frozen.is_none() || self.is_killed {
            return Err(Error::refused(
                format!("run {} is not frozen", self.id()),
                "`caisson ps` shows how each run stands",
            ));
        }
        self.frozen = None;
        self.questions.resume();
        self.steward.forgive();
        self.events.note_apart(Event::Thawed);
        self.events.set_handed_back(false);
        self.gateway.thaw();
        self.steward.followers.follow(&self.facts, Stage::Running);
        self.orders().thaw();
        if let Some(terminal) = &self.terminal {
            terminal.drop_typing();
            // A full-screen program then draws over Caisson's words.
            self.orders().signal(Signal::WINCH, true);
        }
        Ok(())
    }

    fn grant(&mut self, rule: &str, may_be_private: bool) -> Result<(), Error> {
        let (rule, facts): (Rule, _) = (rule.parse()?, &self.facts);
        if let Some(denial) = locked(&facts.network).obstacle_to(&rule) {
            return Err(Error::refused(format!("{rule} cannot be allowed: {denial}"), denial.remedy()));
        }
        if may_be_private {
            facts.policy.check_private(&rule)?;
        }
        if !rule.requests.is_all() && !facts.has_authority {
            let whole = Rule { requests: Default::default(), ..rule };
            let message = "this run started with no secret and no request rule, so it cannot tell one request from another";
            return Err(Error::refused(
                message,
                format!("allow the whole host, {}, or start again with the rule", quoted(&whole.to_string())),
            ));
        }
        facts.unusable_proxy.map_or(Ok(()), |variable| Err(Error::Proxy(variable)))?;
        self.change_rules(Event::granted(rule.to_string()), None, |network| {
            network.grant(rule.clone(), may_be_private)
        })?;
        self.questions.forget_refusals();
        self.settle_covered(Topic::Ask, &rule, Choice::Run, BY_USER);
        Ok(())
    }

    fn replace(&mut self, rules: &crate::StandaloneRules) -> Result<(), Error> {
        let policy = rules.in_place_of(&self.facts.policy)?;
        let mut network = policy.network();
        rules.adapt(&mut network);
        if !self.facts.is_standalone || (network.has_request_rules() && !self.facts.has_authority) {
            return Err(Error::refused(
                "this run cannot take these rules in place of its own",
                "start it again with them",
            ));
        }
        self.facts
            .unusable_proxy
            .filter(|_| !network.allows_nothing())
            .map_or(Ok(()), |variable| Err(Error::Proxy(variable)))?;
        self.change_rules(crate::records::policy_event(&policy), None, |old| *old = network)
    }

    fn revoke(&mut self, rule: &str) -> Result<(), Error> {
        let (rule, grants): (Rule, _) = (rule.parse()?, self.state().grants);
        if !locked(&self.facts.network).grants().any(|it| *it == rule) {
            let hint = if grants.is_empty() {
                "it has no grant; a rule of its policy lasts to its end".into()
            } else {
                format!("its grants are: {}", grants.join(", "))
            };
            return Err(Error::refused(format!("run {} has not been granted {rule}", self.id()), hint));
        }
        self.change_rules(Event::revoked(rule.to_string()), Some(rule.clone()), |network| {
            network.revoke(&rule)
        })?;
        self.facts.workspace.forget_answer(&rule).map(drop)
    }

    /// `event` is in the journal before the change is in force.
    pub(super) fn change_rules(
        &mut self,
        event: Event,
        revoked: Option<Rule>,
        change: impl FnOnce(&mut Network),
    ) -> Result<(), Error> {
        let mut network = locked(&self.facts.network).clone();
        let before = network::ways_in(&network);
        change(&mut network);
        let (routes, ports) = network::ways_in(&network);
        // The gateway judges whatever reaches it, so a way in that is left over does no harm.
        let needs_a_way_in = (routes != before.0 || ports != before.1) && revoked.is_none();
        let listeners = needs_a_way_in.then(|| self.sandbox.reroute(routes, ports)).transpose()?;
        self.events.note_apart(event);
        self.events.forget_what_was_heard();
        locked(&self.facts.network).clone_from(&network);
        self.gateway.set_rules(network, revoked, listeners.unwrap_or_default());
        Ok(())
    }

    fn state(&self) -> RunState {
        let grants = locked(&self.facts.network).grants().map(Rule::to_string).collect();
        RunState {
            condition: if self.frozen.is_some() { Condition::Frozen } else { Condition::Running },
            reason: self.frozen.clone(),
            questions: self.questions.all().cloned().collect(),
            grants,
            untrusted: self.steward.untrusted(),
            alarms: self.steward.alarms(),
        }
    }
}
