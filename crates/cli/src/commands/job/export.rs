//! `caisson job export`.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use caisson_jobs::Job;
use caisson_jobs::export::{self, Cluster, Export};
use caisson_supervisor::Error;

use super::Source;
use crate::render;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Arguments {
    /// A service and a timer for each job, with its secrets as credentials
    Systemd {
        #[command(flatten)]
        which: Which,
        /// Write them for the system's manager, to run as you; root's always are
        #[arg(long)]
        system: bool,
    },
    /// A CronJob, a ConfigMap and a NetworkPolicy for each job
    Kubernetes {
        #[command(flatten)]
        which: Which,
        /// An image with caisson and the jobs' programs on its PATH
        #[arg(long)]
        image: String,
        /// Put the objects in this namespace
        #[arg(long, value_name = "NAME")]
        namespace: Option<String>,
        /// Run the pods under this RuntimeClass
        #[arg(long, value_name = "NAME")]
        runtime_class: Option<String>,
        /// Keep each job's project and state on this PersistentVolumeClaim
        #[arg(long, value_name = "NAME")]
        claim: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Which {
    #[command(flatten)]
    source: Source,
    /// Write the files into this directory, and print none
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    /// Only these jobs
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub(super) fn execute(arguments: Arguments) -> Result<ExitCode, Error> {
    match arguments {
        Arguments::Systemd { which, system } => {
            let (binary, user) =
                (std::env::current_exe().map_err(Error::Supervise)?, rustix::process::geteuid());
            let user = (system || user.is_root()).then_some(user.as_raw());
            let is_written = which.out.is_some();
            let code = which.write(|jobs| export::systemd(jobs, &binary, user))?;
            if is_written {
                let (manager, linger) =
                    if user.is_some() { ("", "") } else { (" --user", ", and `loginctl enable-linger`") };
                render::say(&format!(
                    "next: `systemctl{manager} daemon-reload`, then `systemctl{manager} enable --now` for each timer{linger}"
                ));
            }
            Ok(code)
        }
        Arguments::Kubernetes { which, image, namespace, runtime_class, claim } => {
            let mut cluster = Cluster::default();
            (cluster.image, cluster.namespace, cluster.runtime_class, cluster.claim) =
                (image, namespace, runtime_class, claim);
            which.write(|jobs| export::kubernetes(jobs, &cluster))
        }
    }
}

impl Which {
    fn write(self, export: impl FnOnce(&[Job]) -> Result<Export, Error>) -> Result<ExitCode, Error> {
        let jobs = self.source.read_all()?;
        let names = if self.names.is_empty() { jobs.names().map(String::from).collect() } else { self.names };
        if names.is_empty() {
            return Err(Error::refused(
                "there is no job to export",
                if jobs.has_untrusted() {
                    "`caisson trust`"
                } else {
                    "add a [jobs.NAME] table with a `command` to your policy"
                },
            ));
        }
        let Export { files, notes, .. } =
            export(&names.iter().map(|it| jobs.find(it)).collect::<Result<Vec<_>, _>>()?)?;
        let mut printed = Vec::new();
        for (name, content) in files {
            let Some(directory) = &self.out else {
                printed.push(format!("# {name}\n{content}"));
                continue;
            };
            let path = directory.join(name);
            // A new file takes the old one's place, so that a link there is not followed.
            let written = std::fs::create_dir_all(directory).and_then(|()| {
                let draft = tempfile::Builder::new()
                    .permissions(PermissionsExt::from_mode(0o644))
                    .tempfile_in(directory)?;
                std::fs::write(&draft, content).and_then(|()| Ok(draft.persist(&path)?))
            });
            written.map_err(|error| {
                Error::refused(format!("cannot write {}: {error}", path.display()), "choose another --out")
            })?;
            render::say(&format!("wrote {}", path.display()));
        }
        let code = render::print(&printed.join("\n"), ExitCode::SUCCESS);
        notes.iter().for_each(|note| render::say(note));
        Ok(code)
    }
}
