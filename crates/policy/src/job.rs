//! A job's table, and the policy of its run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use crate::file::{PolicyFile, Table, Text};
use crate::layer::{ruled, variable_name};
use crate::{
    Entry, Error, HomeMode, Key, Layer, LayerName, Network, Origin, Policy, PolicyPath, Problem, Profile,
    Ruled, Schedule, Secret, SecretKind, SecretSource, Size, Span, Words, job_file,
};

const MAX_NAME: usize = 100;
const USUAL_AGE: Span = Span(Duration::from_hours(30 * 24));
const USUAL_SIZE: Size = Size(1 << 30);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Job {
    pub command: Words,
    pub schedule: Option<Schedule>,
    /// Only its spelling has been checked.
    pub time_zone: Option<Ruled<String>>,
    pub project: Option<Ruled<PolicyPath>>,
    pub servers: Vec<Ruled<String>>,
    /// Of the runs that are kept.
    pub greatest_age: Span,
    pub greatest_size: Size,
    /// The secrets that it takes from the policy around it, or from a profile.
    named: Vec<Ruled<String>>,
    layer: Layer,
}

pub(crate) fn read(
    jobs: Table<job_file::Job>,
    origin: &Origin,
) -> Result<BTreeMap<String, Ruled<Job>>, Error> {
    let check = |(name, written): (Text, _)| {
        let (place, name) = (origin.at(name.span()), name.into_inner());
        if name.trim().is_empty() || name.len() > MAX_NAME || name.contains('\0') {
            return Err(Problem::JobName.at(&place));
        }
        Job::check(written, &place).map(|job| (name, place.rule(job)))
    };
    jobs.into_iter().flatten().map(check).collect()
}

impl Job {
    fn check(written: job_file::Job, origin: &Origin) -> Result<Self, Error> {
        fn each<T>(
            texts: impl IntoIterator<Item = Text>,
            origin: &Origin,
            parse: impl Fn(&str) -> Result<T, Problem>,
        ) -> Result<Vec<Ruled<T>>, Error> {
            texts.into_iter().map(|text| ruled(origin.at(text.span()), parse(text.get_ref()))).collect()
        }
        let job_file::Job {
            command,
            schedule,
            time_zone,
            project,
            profiles,
            servers,
            files,
            env,
            network,
            secrets,
            limits,
            history,
        } = written;
        let command = command.ok_or_else(|| Problem::NoProgram("command").at(origin))?;
        let place = origin.at(command.span());
        let directory = |text: &str| match text.starts_with(['/', '~']) && origin.layer != LayerName::Project
        {
            true => PolicyPath::parse(text),
            false => Err(Problem::JobProject),
        };
        let zone = |text: &str| {
            let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(&byte);
            (!text.is_empty() && text.bytes().all(fits))
                .then(|| text.into())
                .ok_or(Problem::TimeZone(text.into()))
        };
        let tables = Some(secrets.tables);
        let own =
            PolicyFile { profiles, files, env, network, secrets: tables, limits, ..PolicyFile::default() };
        Ok(Self {
            command: Words::check(command.get_ref()).map_err(|_| Problem::NoProgram("command").at(&place))?,
            schedule: each(schedule, origin, Schedule::parse)?.pop().map(|it| it.value),
            time_zone: each(time_zone, origin, zone)?.pop(),
            project: each(project, origin, directory)?.pop(),
            servers: each(servers.into_iter().flatten(), origin, |name| Ok(name.to_owned()))?,
            greatest_age: each(history.age, origin, Span::parse)?.pop().map_or(USUAL_AGE, |it| it.value),
            greatest_size: each(history.size, origin, Size::parse)?.pop().map_or(USUAL_SIZE, |it| it.value),
            named: each(secrets.names, origin, |name| variable_name(name).map_err(|_| Problem::SecretShape))
                .map_err(without_its_text)?,
            layer: Layer::check(own, origin)?,
        })
    }

    fn names(&self, secret: &str) -> bool {
        self.named.iter().any(|it| it.value == secret)
    }

    /// Whether the secret is one of its own tables.
    pub fn owns(&self, secret: &str) -> bool {
        self.layer.secrets.contains_key(secret)
    }

    /// Those that it has, with their files where its own project puts them.
    fn secrets(&self, general: &BTreeMap<String, Ruled<Secret>>) -> Vec<Ruled<Secret>> {
        let named = general.iter().filter(|it| self.names(it.0) && self.project.is_some());
        let mut secrets: Vec<_> = self.layer.secrets.iter().chain(named).map(|it| it.1.clone()).collect();
        for Ruled { value: secret, .. } in &mut secrets {
            for source in [&mut secret.source].into_iter().chain(&mut secret.fallbacks) {
                if let (SecretSource::File(path) | SecretSource::Field(path, _), Some(project)) =
                    (source, &self.project)
                {
                    *path = path.starting_at(&project.value);
                }
            }
        }
        secrets
    }

    /// All that it is given, for a person to read.
    fn lines(&self) -> impl Iterator<Item = String> {
        let entries = self.layer.entries().into_iter().map(|entry| format!("{} {}", entry.key, entry.value));
        [format!("command {}", self.command)]
            .into_iter()
            .chain(self.schedule.iter().map(|it| format!("schedule {it}")))
            .chain(self.project.iter().map(|it| format!("project {}", it.value)))
            .chain(self.servers.iter().map(|it| format!("server {}", it.value)))
            .chain(self.named.iter().map(|it| format!("{} {}", Key::Secrets, it.value)))
            .chain(entries)
    }
}

/// What stands in place of a secret's name may be its value.
fn without_its_text(mut error: Error) -> Error {
    error.origin.place.iter_mut().for_each(|place| place.span.end = place.span.start);
    error
}

impl Layer {
    pub(crate) fn job_entries(&self) -> impl Iterator<Item = Entry> {
        self.jobs.iter().flat_map(|(name, Ruled { value, origin })| {
            value.lines().map(move |line| Entry {
                key: Key::Job,
                value: format!("{name}: {line}"),
                origin: origin.clone(),
            })
        })
    }

    /// Takes out the secrets that a job names and for whose hosts no other run has a rule. Returns them, and the
    /// jobs' own.
    pub(crate) fn set_jobs_secrets_apart(&mut self) -> Vec<Ruled<Secret>> {
        if self.jobs.is_empty() {
            return Vec::new();
        }
        let (network, jobs) = (Network::new(self, None), &self.jobs);
        let is_only_for_jobs = |name: &String, secret: &mut Ruled<Secret>| {
            let is_open = |host| network.openers().any(|it| it.rule.intersection(host).is_some());
            jobs.values().any(|job| job.value.names(name)) && !secret.value.hosts.iter().all(is_open)
        };
        let own: Vec<_> = jobs.values().flat_map(|job| job.value.secrets(&self.secrets)).collect();
        self.secrets.extract_if(.., is_only_for_jobs).map(|it| it.1).chain(own).collect()
    }
}

impl Policy {
    pub fn job(&self, name: &str) -> Result<&Ruled<Job>, Error> {
        self.rules.jobs.get(name).ok_or_else(|| {
            let prefix = format!("{name}: ");
            match self.withheld.iter().find(|it| it.key == Key::Job && it.value.starts_with(&prefix)) {
                Some(entry) => Problem::UntrustedJob(name.into()).at(&entry.origin),
                None => Problem::UnknownJob {
                    name: name.into(),
                    known: self.rules.jobs.keys().cloned().collect(),
                }
                .at(&LayerName::Flags.into()),
            }
        })
    }

    /// The policy of a run of the job `name`: what this one denies, and only the job's own grants.
    pub fn for_job(&self, name: &str) -> Result<Self, Error> {
        let Ruled { value: job, origin } = self.job(name)?;
        let mut layer = self.written.clone();
        let (secrets, servers) = (layer.secrets.clone(), layer.servers.clone());
        let general = Layer { home: layer.home.take(), changes: layer.changes.take(), ..Layer::default() };
        let flagged = layer.limits.of_layer(&LayerName::Flags);
        layer.keep_grants(|_| false);
        layer.absorb(job.layer.clone());
        layer.limits.absorb(flagged);
        layer.home.get_or_insert_with(|| origin.clone().rule(HomeMode::Fresh));
        [general, Layer::unattended()].iter().for_each(|stricter| layer.tighten(stricter));
        for Ruled { value: server, origin } in &job.servers {
            let found =
                servers.get(server).ok_or_else(|| Problem::UnknownServer(server.clone()).at(origin))?;
            layer.servers.insert(server.clone(), found.clone());
        }
        layer
            .secrets
            .extend(secrets.iter().filter(|it| job.names(it.0)).map(|(a, b)| (a.clone(), b.clone())));

        let agent = self.known_profiles.for_program(job.command.program.as_ref())?;
        let mut policy = Self::finish(layer, agent, &self.known_profiles, self.ceiling.clone())?;
        if let Some(name) = job.named.iter().find(|it| !policy.rules.secrets.contains_key(&it.value)) {
            // What was written may be a secret's value, so the error gives the right names in its place.
            let known: BTreeSet<_> = secrets.keys().chain(policy.rules.secrets.keys()).cloned().collect();
            let problem = Problem::UnknownSecret { known: known.into_iter().collect() };
            return Err(without_its_text(problem.at(&name.origin)));
        }
        let is_unnamed = |name: &String, it: &mut Ruled<Secret>| it.origin.is_profile() && !job.names(name);
        policy.others_secrets.extend(policy.rules.secrets.extract_if(.., is_unnamed).map(|it| it.1));
        policy.others_secrets.extend(self.others_secrets.iter().cloned().chain(secrets.into_values()));
        policy.refuse_passed_secrets()?;
        policy.profiles.iter_mut().for_each(Profile::speak_of_jobs);
        (policy.is_unattended, policy.job, policy.withheld) =
            (true, Some((name.into(), job.command.clone())), self.withheld.clone());
        Ok(policy)
    }

    fn refuse_passed_secrets(&self) -> Result<(), Error> {
        let is_a_source = |passed: &&Ruled<String>| {
            let source = SecretSource::Variable(passed.value.clone());
            let mut sources = self.others_secrets.iter().flat_map(|it| it.value.sources());
            !self.rules.secrets.contains_key(&passed.value) && sources.any(|it| *it == source)
        };
        let passed = self.rules.pass.iter().find(is_a_source);
        passed.map_or(Ok(()), |it| Err(Problem::OthersSecretPassed(it.value.clone()).at(&it.origin)))
    }

    /// Whether `job` has a table of its own for `secret`, and that name stands for another secret too.
    pub fn is_ambiguous(&self, job: &str, secret: &str) -> bool {
        let (own, others): (Vec<_>, _) =
            self.rules.jobs.iter().filter(|it| it.1.value.owns(secret)).partition(|it| it.0 == job);
        let is_named = || self.rules.jobs.iter().any(|(name, it)| name != job && it.value.names(secret));
        !own.is_empty() && (!others.is_empty() || is_named())
    }

    /// Has each secret come from the file that `file_of` gives for its name, if it gives one. A login stays where
    /// it is, since new tokens are written back there.
    pub fn take_secrets_from<P: AsRef<Path>>(
        &mut self,
        file_of: impl Fn(&str) -> Option<P>,
    ) -> Result<(), Error> {
        for (name, secret) in &mut self.rules.secrets {
            if let Some(file) =
                file_of(name).filter(|_| !matches!(secret.value.kind, SecretKind::Oauth { .. }))
            {
                self.others_secrets.push(secret.clone());
                let file = PolicyPath::new(file.as_ref()).map_err(|problem| problem.at(&secret.origin))?;
                (secret.value.source, secret.value.fallbacks) = (SecretSource::File(file), Vec::new());
            }
        }
        Ok(())
    }

    /// Has `file` hidden, as the source of another run's secret is.
    pub fn keep_out(&mut self, file: &Path) -> Result<(), Error> {
        let origin = Origin::from(LayerName::Flags);
        let source = SecretSource::File(PolicyPath::new(file).map_err(|problem| problem.at(&origin))?);
        self.others_secrets.push(origin.rule(Secret { source, ..Secret::token(String::new(), Vec::new()) }));
        Ok(())
    }

    /// The rules that were written for it, without the built-in data, the profiles and the ceiling.
    pub fn written(&self) -> &Layer {
        &self.written
    }
}

impl Profile {
    fn speak_of_jobs(&mut self) {
        let names: Vec<_> = self.layer.secrets.keys().map(String::as_str).collect();
        let hint = format!("name one of {} in the job's `secrets`, and give it a value", names.join(", "));
        self.without_credentials = self.without_credentials.take().map(|_| hint);
    }
}
