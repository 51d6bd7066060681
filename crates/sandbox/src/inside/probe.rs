//! Trying one mechanism at a time, with the code that a run uses, for `caisson doctor`.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_sys::process::{Namespaces, SingleThreaded, unshare};
use rustix::process::setsid;

use super::identity::{self, Side};
use super::launcher::INIT_NAMESPACES;
use super::network::Network;
use super::nftables::Family;
use super::root::Root;
use super::sources::{Mappings, Sources};
use super::terminal::Terminal;
use super::{finish, landlock, seccomp, sources};
use crate::channel::Channel;
use crate::failure::During;
use crate::messages::Report;
use crate::{Access, Failure, Identity, Kind, Landlock, Mechanism, Mount, Owner, Step};

pub(super) fn try_out(
    process: &SingleThreaded,
    supervisor: &Channel,
    mechanism: &Mechanism,
    identity: Identity,
) -> Result<(), Failure> {
    let inside = |others, step, work: fn() -> Result<(), Failure>| match identity::fork(
        process, supervisor, identity, others, step,
    )? {
        Side::Inside { .. } => work(),
        Side::Outside { .. } => finish(supervisor, Ok(())),
    };
    let as_init = |work| inside(INIT_NAMESPACES, Step::Namespaces, work);
    match mechanism {
        // AppArmor lets a namespace be made, and refuses the first use of its capabilities.
        Mechanism::UserNamespace => inside(Namespaces::empty(), Step::UserNamespace, || {
            unshare(Namespaces::NEWUTS).during(Step::UserNamespace)
        }),
        Mechanism::Namespaces => as_init(|| Ok(())),
        Mechanism::NewRoot => as_init(new_root),
        Mechanism::Proc => as_init(|| Root::create()?.add(&private("/proc", Kind::Proc), Vec::new())),
        Mechanism::Terminal => as_init(terminal),
        Mechanism::Network => as_init(|| Network::create()?.route(&[], &[443]).map(drop)),
        Mechanism::Nftables => as_init(|| Network::create()?.load_rules(Family::V4, &[])),
        Mechanism::Overlay(mount) => overlay(process, supervisor, mount, identity),
        Mechanism::Seccomp => filter(identity).during(Step::Seccomp),
        Mechanism::Landlock => second_wall().during(Step::Landlock),
        Mechanism::Broker => super::brokered::try_out(process),
        Mechanism::MapOwners(path) => {
            map_owners(process, path, identity).during(Step::MapOwners(path.display().to_string()))
        }
    }?;
    supervisor.send(&Report::Works, &[]).during(Step::Communicate)
}

fn private(path: &str, kind: Kind) -> Mount {
    Mount { path: path.into(), kind, on_private: true, reason: String::new() }
}

fn new_root() -> Result<(), Failure> {
    let source = Path::new("/etc");
    let tree = sources::open_source(source, Access::Read).during(Step::NewRoot)?;
    let root = Root::create()?;
    root.add(
        &private("/etc", Kind::Bind { source: source.into(), access: Access::Read, owner: None }),
        vec![tree],
    )?;
    root.enter()
}

fn overlay(
    process: &SingleThreaded,
    supervisor: &Channel,
    mount: &Mount,
    identity: Identity,
) -> Result<(), Failure> {
    let mounts = std::slice::from_ref(mount);
    let as_root = |stand_in| Sources::open_as_root(mounts, &mut Mappings::new(process, stand_in)?);
    let mapped = identity.stand_in.map(as_root).transpose()?;
    if let Side::Outside { .. } =
        identity::fork(process, supervisor, identity, INIT_NAMESPACES, Step::Namespaces)?
    {
        finish(supervisor, Ok(()));
    }
    let sources = mapped.map_or_else(|| Sources::open(mounts), Ok)?;
    Root::create()?.add(mount, sources.into_trees().flatten().collect())
}

fn terminal() -> Result<(), Failure> {
    let root = Root::create()?;
    root.add(&private("/dev/pts", Kind::Terminals), Vec::new())?;
    root.add(&private("/dev/ptmx", Kind::Link { target: "pts/ptmx".into() }), Vec::new())?;
    root.enter()?;
    setsid().during(Step::Terminal)?;
    Terminal::open().map(drop).during(Step::Terminal)
}

fn filter(identity: Identity) -> io::Result<()> {
    seccomp::compile(identity).and_then(|filter| seccomp::load(&filter))?;
    must_be_refused(unshare(Namespaces::NEWUSER))
}

fn second_wall() -> io::Result<()> {
    let abi = Landlock::available()?.ok_or(rustix::io::Errno::NOSYS)?;
    landlock::restrict(abi, &[], crate::HostSockets::Granted)?;
    must_be_refused(std::fs::File::open("/dev/null").map(drop))
}

fn must_be_refused(attempt: io::Result<()>) -> io::Result<()> {
    match attempt {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        _ => Err(io::Error::other("it loaded, and did not refuse what it forbids")),
    }
}

fn map_owners(process: &SingleThreaded, path: &Path, identity: Identity) -> io::Result<()> {
    let stand_in = identity.stand_in.ok_or(rustix::io::Errno::PERM)?;
    let metadata = path.metadata()?;
    let mapping =
        identity::owner_mapping(process, Owner { uid: metadata.uid(), gid: metadata.gid() }, stand_in)?;
    sources::map_tree(sources::open_source(path, Access::Write)?.as_fd(), mapping.as_fd())
}
