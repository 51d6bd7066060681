//! Builds a world's file system and network, as root of its new namespaces.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_remount};

use crate::{CANARY, Loan, MOCK_HOST, MOCK_HOST_V6, OTHER_HOST, Outcome};

pub(crate) const HOME: &str = "/home/tester";
pub(crate) const CAISSON: &str = "/home/tools/bin/caisson";
pub(crate) const PROGRAM: &str = "/home/tools/program";
pub(crate) const FINISHED: &str = "/home/tools/finished";
pub(crate) const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// These hide the machine's own, and its real homes with them.
const REPLACED: [&str; 8] = ["/root", "/srv", "/mnt", "/run", "/var/lib", "/tmp", "/dev", "/home"];

/// `owner` gets the fixtures, and appears in `/etc/passwd` as `seen_as`.
pub(crate) fn build(scratch: &Path, owner: u32, seen_as: u64, loans: &[Loan]) {
    let files = Files { scratch, owner };
    for directory in REPLACED.into_iter().chain([HOME, "/etc/ssl/certs", "/dev/pts", "/dev/shm", "/work"]) {
        files.directory(directory.as_ref());
    }
    for other in
        ["/home/neighbour/notes", "/srv/data", "/mnt/data", "/run/data", "/var/lib/data", "/tmp/data"]
    {
        files.write(other, CANARY);
    }
    files.write(
        "/etc/passwd",
        &format!("root:x:0:0::/root:/bin/sh\ntester:x:{seen_as}:{seen_as}::{HOME}:/bin/sh\n"),
    );
    files.write("/etc/hosts", &format!("127.0.0.1 localhost\n{MOCK_HOST} listed.test\n"));
    files.write("/etc/resolv.conf", "nameserver 127.0.0.53\nsearch corp.test\noptions ndots:5\n");
    files.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    files.write("/etc/gitconfig", "");
    files.write(SYSTEM_BUNDLE, "");
    files.write_as_root("/etc/root-only", CANARY, 0o600);
    files.write_as_root("/etc/ssh/ssh_config.d/50-fixture.conf", "Host fixture\n  Port 2222\n", 0o644);
    for loan in loans {
        files.lend(&loan.source, &loan.target, MountFlags::RDONLY);
    }
    devices(&files);

    let layers = format!("lowerdir=/etc,upperdir={0}/etc,workdir={0}/work", scratch.display());
    mount("overlay", "/etc", "overlay", MountFlags::empty(), &*std::ffi::CString::new(layers).unwrap())
        .unwrap();
    for directory in REPLACED.into_iter().filter(|directory| Path::new(directory).is_dir()) {
        mount_bind_recursive(files.place(directory.as_ref()), directory).unwrap();
    }

    let addresses = [MOCK_HOST, OTHER_HOST].map(|address| format!("ip address add {address} dev lo"));
    let script =
        format!("ip link set lo up; {}; ip address add {MOCK_HOST_V6} dev lo nodad", addresses.join("; "));
    Outcome::of(Command::new("sh").args(["-ec", &script])).ok();
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
}

fn devices(files: &Files<'_>) {
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        let device = Path::new("/dev").join(name);
        files.lend(&device, &device, MountFlags::empty());
    }
    // A harmless stand-in for a GPU.
    files.lend("/dev/zero".as_ref(), "/dev/dri/renderD128".as_ref(), MountFlags::empty());
    mount(
        "devpts",
        files.place("/dev/pts".as_ref()),
        "devpts",
        MountFlags::empty(),
        c"newinstance,ptmxmode=666",
    )
    .unwrap();
    let links = [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ];
    for (name, target) in links {
        symlink(target, files.place(&Path::new("/dev").join(name))).unwrap();
    }
}

/// The world's files, at their places in the scratch directory.
struct Files<'a> {
    scratch: &'a Path,
    owner: u32,
}

impl Files<'_> {
    fn place(&self, path: &Path) -> std::path::PathBuf {
        self.scratch.join(path.strip_prefix("/").unwrap())
    }

    fn directory(&self, path: &Path) {
        if !self.place(path).exists() {
            self.directory(path.parent().unwrap());
            fs::create_dir(self.place(path)).unwrap();
            chown(self.place(path), Some(self.owner), Some(self.owner)).unwrap();
        }
    }

    fn write(&self, path: &str, content: &str) {
        self.write_as_root(path, content, 0o644);
        chown(self.place(path.as_ref()), Some(self.owner), Some(self.owner)).unwrap();
    }

    fn write_as_root(&self, path: &str, content: &str, mode: u32) {
        self.directory(Path::new(path).parent().unwrap());
        fs::write(self.place(path.as_ref()), content).unwrap();
        fs::set_permissions(self.place(path.as_ref()), Permissions::from_mode(mode)).unwrap();
    }

    fn lend(&self, source: &Path, target: &Path, flags: MountFlags) {
        assert!(source.exists(), "{} is missing, and the test needs it", source.display());
        if source.is_dir() {
            self.directory(target)
        } else {
            self.write(target.to_str().unwrap(), "")
        }
        mount_bind(source, self.place(target)).unwrap();
        if !flags.is_empty() {
            mount_remount(
                self.place(target),
                MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | flags,
                "",
            )
            .unwrap();
        }
    }
}
