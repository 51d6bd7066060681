//! Who the user commits as, what they never commit, and where their hooks are. Nothing else of their git
//! config is taken.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::{File, Source};

const KEYS: [&str; 2] = ["name", "email"];

#[derive(Debug, Default)]
pub struct GitIdentity {
    values: Vec<(&'static str, String)>,
    /// `core.excludesFile`, where it is set.
    pub ignore_file: Option<PathBuf>,
    /// `core.hooksPath`, as it is written.
    pub hooks_path: Option<PathBuf>,
    /// The files that were read, includes too.
    pub sources: BTreeSet<PathBuf>,
}

impl GitIdentity {
    /// Reads the user's config `files`, later ones winning, with the includes that apply to
    /// `project`. The error says why they could not be parsed.
    pub fn read(files: &[PathBuf], home: &Path, project: &Path) -> Result<Self, String> {
        let git_dir = crate::git_entry(project);
        let paths = gix_config::path::interpolate::Context {
            git_install_dir: None,
            home_dir: Some(home),
            home_for_user: None,
        };
        let conditions = includes::conditional::Context { git_dir: Some(&git_dir), branch_name: None };
        let options = init::Options {
            includes: includes::Options::follow(paths, conditions),
            lossy: true,
            ignore_io_errors: true,
        };
        let sources =
            files.iter().filter(|file| file.is_file()).map(|file| Metadata::from(Source::User).at(file));
        let Some(config) = File::from_paths_metadata(sources, options).map_err(|error| error.to_string())?
        else {
            return Ok(Self::default());
        };
        let value = |key| Some((key, config.string(format!("user.{key}").as_str())?.to_string()));
        let ignore_file = config.string("core.excludesFile").map(|path| PathBuf::from(path.to_string()));
        let ignore_file = ignore_file
            .map(|path| path.strip_prefix("~").map_or_else(|_| path.clone(), |below| home.join(below)));
        Ok(Self {
            values: KEYS.into_iter().filter_map(value).collect(),
            ignore_file,
            hooks_path: config.string("core.hooksPath").map(|path| path.to_string().into()),
            sources: config.sections().filter_map(|section| section.meta().path.clone()).collect(),
        })
    }

    /// The `[user]` section of a git config file, or `None` if there is no identity.
    pub fn to_config(&self) -> Option<String> {
        let quoted = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let lines: String =
            self.values.iter().map(|(key, value)| format!("\t{key} = \"{}\"\n", quoted(value))).collect();
        (!lines.is_empty()).then(|| format!("[user]\n{lines}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conditional_include_applies_to_its_projects_only() {
        let home = tempfile::tempdir().unwrap();
        let home = &home.path().canonicalize().unwrap();
        let main = "[user]\nname = A \\\"B\\\"\nemail = home@x.test\n[credential]\nhelper = store\n\
                    [includeIf \"gitdir:~/work/\"]\npath = work.inc\n[include]\npath = absent.inc\n";
        std::fs::write(home.join(".gitconfig"), main).unwrap();
        std::fs::write(home.join("work.inc"), "[user]\nemail = work@x.test\n").unwrap();
        let config = |project: &str| {
            std::fs::create_dir_all(home.join(project).join(".git")).unwrap();
            GitIdentity::read(&[home.join(".gitconfig")], home, &home.join(project))
                .unwrap()
                .to_config()
                .unwrap()
        };
        assert_eq!(config("play/a"), "[user]\n\tname = \"A \\\"B\\\"\"\n\temail = \"home@x.test\"\n");
        assert!(config("work/a").contains("work@x.test"));
    }
}
