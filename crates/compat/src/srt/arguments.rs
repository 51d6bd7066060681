//! srt's command line. It takes its own options wherever they stand, up to `--`, and leaves the others to the command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use caisson_supervisor::Error;

const SUBCOMMANDS: [&str; 3] = ["proxy", "windows-install", "windows-uninstall"];

#[derive(Debug, PartialEq, Eq)]
pub enum Wish {
    Run(Arguments),
    Help,
    Version,
}

#[derive(Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arguments {
    pub settings: Option<PathBuf>,
    pub debug: bool,
    pub control: Option<i32>,
    /// For a shell.
    pub script: OsString,
}

impl Wish {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Self, Error> {
        let mut waiting: std::collections::VecDeque<OsString> = words.into_iter().collect();
        let (mut parsed, mut command, mut has_foreign_option) = (Arguments::default(), Vec::new(), false);
        while let Some(word) = waiting.pop_front() {
            let bytes = word.as_bytes();
            let (option, attached) = match bytes {
                [b'-', b'-', ..] => bytes
                    .iter()
                    .position(|byte| *byte == b'=')
                    .map_or((bytes, None), |at| (&bytes[..at], Some(&bytes[at + 1..]))),
                [b'-', _, _, ..] => (&bytes[..2], Some(&bytes[2..])),
                _ => (bytes, None),
            };
            let mut value = || {
                let missing = || {
                    Error::refused(
                        format!("{} needs a value", word.display()),
                        "`srt --help` lists the options",
                    )
                };
                attached
                    .map(|it| OsStr::from_bytes(it).to_owned())
                    .or_else(|| waiting.pop_front())
                    .ok_or_else(missing)
            };
            match (option, attached) {
                (b"--", None) => {
                    command.extend(has_foreign_option.then_some(word));
                    command.extend(waiting.drain(..));
                }
                (b"-s" | b"--settings", _) => {
                    parsed.settings = Some(value()?).filter(|it| !it.is_empty()).map(Into::into)
                }
                (b"-c", _) => parsed.script = value()?,
                (b"--control-fd", _) => parsed.control = Some(descriptor(&value()?)?),
                (b"-d" | b"--debug", None) => parsed.debug = true,
                (b"-d", Some(more)) => {
                    parsed.debug = true;
                    waiting.push_front(OsString::from_vec([b"-", more].concat()));
                }
                (b"-V", _) | (b"--version", None) => return Ok(Self::Version),
                (b"-h" | b"--help", None) => return Ok(Self::Help),
                _ => {
                    has_foreign_option |= bytes.len() > 1 && bytes.starts_with(b"-");
                    command.push(word);
                }
            }
        }
        if let Some(name) =
            SUBCOMMANDS.iter().find(|name| command.first().is_some_and(|first| first == **name))
        {
            return Err(Error::refused(
                format!("srt's subcommand {name} cannot be honoured"),
                "keep srt for it",
            ));
        }
        if parsed.script.is_empty() {
            parsed.script = OsString::from_vec(
                command.iter().map(|word| quoted(word.as_bytes())).collect::<Vec<_>>().join(&b' '),
            );
        }
        match parsed.script.is_empty() {
            true => {
                Err(Error::refused("there is no command", "give its words, or a line for a shell with -c"))
            }
            false => Ok(Self::Run(parsed)),
        }
    }
}

fn descriptor(text: &OsStr) -> Result<i32, Error> {
    let number = text
        .to_str()
        .filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))
        .and_then(|it| it.parse().ok());
    number.filter(|number| *number > 2).ok_or_else(|| {
        Error::refused("--control-fd takes a number from 3 up", "open one for it, as with 3<FILE")
    })
}

/// `NAME=VALUE` stays as it is, and so sets a variable.
fn quoted(word: &[u8]) -> Vec<u8> {
    if !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_./:=@+,-".contains(byte))
    {
        return word.to_vec();
    }
    [b"'", &word.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..])[..], b"'"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_srt_arguments() {
        let samples =
            ["-ds/a\0--control-fd=3\0--\0echo\0it's", "-c\0true\0-x", "A=b\0$(c) 'd\0--settings\0e"];
        caisson_testkit::fuzz(&samples, |line| {
            let words = || line.split(|byte| *byte == 0);
            let wish = Wish::parse(words().map(|word| OsStr::from_bytes(word).to_owned()));
            assert!(
                !matches!(wish, Ok(Wish::Run(it)) if it.script.is_empty() || it.control.is_some_and(|it| it < 3))
            );
            assert!(words().all(|word| as_a_shell_reads(&quoted(word)).as_deref() == Some(word)));
        });
    }

    /// `None` if something in it has a meaning to the shell.
    fn as_a_shell_reads(word: &[u8]) -> Option<Vec<u8>> {
        let (mut bytes, mut is_quoted, mut read) = (word.iter().copied(), false, Vec::new());
        while let Some(byte) = bytes.next() {
            match byte {
                b'\'' => is_quoted = !is_quoted,
                b'\\' if !is_quoted => read.push(bytes.next()?),
                _ if !is_quoted && b" \t\n\"$`;&|<>()*?[~#{!".contains(&byte) => return None,
                _ => read.push(byte),
            }
        }
        (!is_quoted).then_some(read)
    }
}
