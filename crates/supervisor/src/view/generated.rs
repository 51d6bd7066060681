//! Files that are written for each run, most of them shown in place of the host's.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use caisson_journal::Event;
use caisson_policy::MAX_POLICY_BYTES;
use caisson_project::GitIdentity;
use caisson_sandbox::addresses::HOSTNAME;
use caisson_sandbox::{Kind, Owner};

use caisson_secrets::settings::{self, Format};

use super::project::UsersGit;
use super::tree::Tree;
use crate::files::read_file;
use crate::known_paths::Excerpt;
use crate::resolve::existing;
use crate::{Inside, Workspace};

pub(super) const DIRECTORY: &str = "/.caisson";
pub(super) const GIT_VARIABLE: &str = "GIT_CONFIG_SYSTEM";
pub(super) const SYSTEM_GIT_CONFIG: &str = "/etc/gitconfig";
pub(super) const REASON: &str = "generated";

pub(super) fn add_system_files(workspace: &Workspace, tree: &mut Tree) {
    for (name, content) in system_files(workspace) {
        let file = add_file(tree, name, content.into());
        cover(tree, &Path::new("/etc").join(name), file);
    }
    for (index, path) in workspace.known.owner_checked.expand(&workspace.host).enumerate() {
        let is_public =
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0);
        let is_shown = existing(&path).is_some_and(|file| tree.host_mount_around(&file.path).is_some());
        if is_public
            && is_shown
            && let Ok(content) = std::fs::read(&path)
        {
            let copy = add_file(tree, &format!("copy-{index}"), content);
            cover(tree, &path, copy);
        }
    }
}

pub(super) fn describe_run(tree: &mut Tree, run: Inside) {
    if run != Inside::default() {
        add_file(tree, crate::inside::FILE, serde_json::to_vec(&run).unwrap_or_default());
    }
}

/// What tools need of their configs in the real home. Returns the variables that point at the files.
pub(super) fn add_configs(
    workspace: &Workspace,
    tree: &mut Tree,
    git: &GitIdentity,
    ignored: &[u8],
) -> Vec<(String, OsString)> {
    let git = git_config(workspace, tree, git, ignored).map(|config| (GIT_VARIABLE, "gitconfig", config));
    let excerpts = workspace
        .known
        .excerpts
        .iter()
        .filter_map(|it| Some((&*it.variable, &*it.name, excerpt(workspace, it)?)));
    // Cargo looks in every directory above the project, and no variable can name a mirror for it.
    if let Some(mirrors) = excerpt(workspace, &workspace.known.cargo_mirrors) {
        tree.add_file(
            workspace.known.cargo_mirrors.name.clone().into(),
            Kind::File { content: mirrors.into() },
            REASON,
        );
    }
    let add = |(variable, name, text): (&str, &str, String)| {
        (variable.to_owned(), add_file(tree, name, text.into()).into())
    };
    git.into_iter().chain(excerpts).map(add).collect()
}

fn system_files(workspace: &Workspace) -> [(&'static str, String); 5] {
    let host = &workspace.host;
    let (Owner { uid, gid }, name) = (host.identity.inside, &host.user_name);
    let field = |path: Option<&Path>| {
        path.and_then(Path::to_str).filter(|text| !text.contains([':', '\n'])).map(str::to_owned)
    };
    let home = field(Some(&host.home_variable)).unwrap_or_else(|| "/tmp".to_owned());
    let shell = field(host.path_variable("SHELL")).unwrap_or_else(|| "/bin/sh".to_owned());
    [
        (
            "passwd",
            format!(
                "{name}:x:{uid}:{gid}::{home}:{shell}\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
            ),
        ),
        ("group", format!("{name}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n")),
        ("hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        ("resolv.conf", "nameserver 127.0.0.1\n".to_owned()),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ]
}

pub(super) fn read_git_config(workspace: &Workspace, notices: &mut Vec<Event>) -> (GitIdentity, UsersGit) {
    let host = &workspace.host;
    let files = match host.path_variable("GIT_CONFIG_GLOBAL") {
        Some(only) => vec![only.to_owned()],
        None => vec![host.config_home().join("git/config"), host.home.path.join(".gitconfig")],
    };
    let is_users =
        |path: &PathBuf| existing(path).is_some_and(|file| workspace.untrusted_link(&file).is_none());
    let believed: Vec<PathBuf> =
        [SYSTEM_GIT_CONFIG.into()].into_iter().chain(files.clone()).filter(is_users).collect();
    let identity = GitIdentity::read(&believed, &host.home.path, &workspace.project).unwrap_or_else(|_| {
        let message = "your git config cannot be parsed, so commits inside have no name or address";
        notices.push(Event::notice(message, "`git config --global --list` shows the line"));
        GitIdentity::default()
    });
    let files = files.into_iter().chain(identity.sources.iter().cloned()).collect();
    let git = UsersGit { hooks_path: identity.hooks_path.clone().unwrap_or_default(), files };
    (identity, git)
}

/// As the system's config, which leaves `git config --global` free to write in the private home.
/// `hidden` are more lines for the ignore file.
fn git_config(
    workspace: &Workspace,
    tree: &mut Tree,
    identity: &GitIdentity,
    hidden: &[u8],
) -> Option<String> {
    let host = &workspace.host;
    // Without it, `git add -A` would stage what the user keeps out of every repository, such as .env.
    let ignore_file = identity.ignore_file.clone().unwrap_or_else(|| host.config_home().join("git/ignore"));
    // A config that a run can edit must not choose a file to copy in.
    let is_chosen_by_user = identity.ignore_file.is_none()
        || identity.sources.iter().all(|source| {
            existing(source).is_some_and(|source| {
                !workspace.was_ever_writable(&source.path) && workspace.untrusted_link(&source).is_none()
            })
        });
    let ignored =
        read_users_file(workspace, &ignore_file).filter(|_| is_chosen_by_user && ignore_file.is_absolute());
    let ignored =
        Some([&ignored.unwrap_or_default()[..], b"\n", hidden].concat()).filter(|lines| lines.len() > 1);
    let ignored = ignored.map(|patterns| {
        format!("[core]\n\texcludesFile = {}\n", add_file(tree, "gitignore", patterns).display())
    });
    let sections: String = identity.to_config().into_iter().chain(ignored).collect();
    (!sections.is_empty()).then(|| format!("[include]\n\tpath = {SYSTEM_GIT_CONFIG}\n{sections}"))
}

fn read_users_file(workspace: &Workspace, path: &Path) -> Option<Vec<u8>> {
    read_file(&existing(path).filter(|file| workspace.untrusted_link(file).is_none())?, MAX_POLICY_BYTES).ok()
}

fn excerpt(workspace: &Workspace, excerpt: &Excerpt) -> Option<String> {
    let bytes = excerpt.from.expand(&workspace.host).find_map(|path| read_users_file(workspace, &path))?;
    if let Some(end) = &excerpt.keys_ending {
        let text = settings::decode(&bytes)?;
        let kept = settings::assignments(&text)
            .filter(|(key, value)| key.ends_with(end) && !settings::is_secret(key, value));
        return Some(kept.map(|(key, value)| format!("{key}={value}\n")).collect())
            .filter(|lines: &String| !lines.is_empty());
    }
    let mut config = Format::Toml.parse(&settings::decode(&bytes)?).ok()?;
    config.as_object_mut()?.retain(|table, _| excerpt.tables.contains(table));
    settings::clean(&mut config, &|_| false);
    Format::Toml.write(&config).ok()
}

pub(super) fn add_file(tree: &mut Tree, name: &str, content: Vec<u8>) -> PathBuf {
    let path = Path::new(DIRECTORY).join(name);
    tree.add_file(path.clone(), Kind::File { content }, REASON);
    path
}

/// Covers the entry itself, so a dangling link, as `/etc/resolv.conf` often is, does no harm. Where
/// the host has no entry there is nothing to mount on, and the C library's defaults apply.
pub(super) fn cover(tree: &mut Tree, path: &Path, with: PathBuf) {
    let entry =
        path.parent().and_then(existing).zip(path.file_name()).map(|(parent, name)| parent.path.join(name));
    if let Some(entry) = entry
        && entry.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
        && tree.host_mount_around(&entry).is_some()
    {
        tree.add_cover(entry, with, REASON);
    }
}
