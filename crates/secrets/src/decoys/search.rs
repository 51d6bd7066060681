//! Finding a decoy in a stream: as it is, in base 64, in hex or URL-encoded.
//!
//! Both sides are cut down to their letters and digits in lower case. So line breaks, the dots of a name and
//! either base 64 alphabet make no difference, and a short stretch of a value gives it away.

use std::sync::Arc;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use super::Decoy;

const FRAGMENT: usize = 12;
const STRIDE: usize = 4;
/// Shorter than this, with its signs taken out, a fragment could turn up by chance.
const SHORTEST: usize = 11;
const LONGEST: usize = 2 * FRAGMENT;

#[derive(Debug)]
pub struct Traces {
    fragments: AhoCorasick,
    /// For each fragment, the number of its decoy.
    owners: Vec<usize>,
    paths: Vec<String>,
}

/// The search of one stream.
#[derive(Debug)]
pub struct Search {
    traces: Arc<Traces>,
    /// The end of what came before, and then the present piece.
    reduced: Vec<u8>,
    escape: Escape,
}

#[derive(Debug, Clone, Copy)]
enum Escape {
    None,
    Percent,
    Digit(u8),
}

impl Traces {
    /// `None` if the search cannot be set up.
    pub fn new(decoys: &[Decoy]) -> Option<Self> {
        let (mut fragments, mut owners) = (Vec::new(), Vec::new());
        for (owner, decoy) in decoys.iter().enumerate() {
            for value in decoy.telling.iter().filter_map(|range| decoy.content.as_bytes().get(range.clone()))
            {
                for fragment in
                    value.windows(FRAGMENT).step_by(STRIDE).chain(value.rchunks_exact(FRAGMENT).take(1))
                {
                    fragments.extend(spellings(fragment));
                    owners.resize(fragments.len(), owner);
                }
            }
        }
        let paths = decoys.iter().map(|decoy| decoy.path.clone()).collect();
        Some(Self { fragments: AhoCorasick::new(fragments).ok()?, owners, paths })
    }

    pub fn search(self: &Arc<Self>) -> Search {
        Search { traces: Arc::clone(self), reduced: Vec::new(), escape: Escape::None }
    }
}

fn spellings(fragment: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let hex = hex::encode(fragment).into_bytes();
    // One for each way that the groups of three can fall.
    let shifted =
        (0..3).map(|shift| BASE64.encode(fragment[shift..].as_chunks::<3>().0.as_flattened()).into_bytes());
    let reduce = |text: Vec<u8>| {
        text.iter().filter(|it| it.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
    };
    [fragment.to_vec(), hex]
        .into_iter()
        .chain(shifted)
        .map(reduce)
        .filter(|it: &Vec<u8>| it.len() >= SHORTEST)
}

impl Search {
    /// Returns the path of a decoy that ends in `piece`.
    pub fn push(&mut self, piece: &[u8]) -> Option<String> {
        self.reduced.drain(..self.reduced.len().saturating_sub(LONGEST - 1));
        self.reduced.reserve(piece.len());
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
        for &byte in piece {
            let mut decoded = byte;
            match (std::mem::replace(&mut self.escape, Escape::None), digit(byte)) {
                (Escape::Percent, Some(_)) => {
                    self.escape = Escape::Digit(byte);
                    continue;
                }
                (Escape::Digit(first), Some(low)) => decoded = digit(first).unwrap_or_default() << 4 | low,
                (Escape::Digit(first), None) => self.reduced.push(first.to_ascii_lowercase()),
                _ => {}
            }
            // A percent sign that was itself encoded starts an escape too.
            if decoded == b'%' {
                self.escape = Escape::Percent;
            } else if decoded.is_ascii_alphanumeric() {
                self.reduced.push(decoded.to_ascii_lowercase());
            }
        }
        let found = self.traces.fragments.find(&self.reduced)?;
        self.reduced.clear();
        self.traces.paths.get(*self.traces.owners.get(found.pattern().as_usize())?).cloned()
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

    use super::*;
    use crate::decoys::directories;

    fn generate() -> Vec<Decoy> {
        let all = directories().unwrap().into_iter().flat_map(|directory| directory.generate().unwrap());
        all.filter(Decoy::has_a_credential).collect()
    }

    #[test]
    fn each_value_is_found_in_each_spelling_however_it_is_cut() {
        for _ in 0..5 {
            let decoys = generate();
            let traces = Arc::new(Traces::new(&decoys).unwrap());
            for (decoy, range) in
                decoys.iter().flat_map(|decoy| decoy.telling.iter().map(move |it| (decoy, it)))
            {
                let value = &decoy.content[range.clone()];
                let escaped = percent_encode(value.as_bytes(), NON_ALPHANUMERIC).to_string();
                let mut forms = vec![value.to_uppercase(), escaped.replace('%', "%25"), escaped];
                forms.extend(["", "a", "ab"].map(|before| BASE64.encode(format!("{before}{value}"))));
                forms.push(value.bytes().map(|byte| format!("{byte:02X} ")).collect());
                forms.push(value.bytes().map(|byte| format!("%{byte:02x}")).collect());
                for (form, size) in forms.iter().flat_map(|form| [1, 7, 4096].map(|size| (form, size))) {
                    let mut search = traces.search();
                    let found = form.as_bytes().chunks(size).find_map(|piece| search.push(piece));
                    assert_eq!(found.as_ref(), Some(&decoy.path), "{form}");
                }
            }
        }
    }

    #[test]
    fn another_runs_decoys_and_public_keys_are_not_found() {
        let decoys = generate();
        let traces = Arc::new(Traces::new(&decoys).unwrap());
        let keys = decoys.iter().filter_map(|decoy| ssh_key::PrivateKey::from_openssh(&decoy.content).ok());
        let public: Vec<_> = keys.map(|key| key.public_key().to_openssh().unwrap()).collect();
        assert_eq!(public.len(), 2);
        for text in (0..20).flat_map(|_| generate()).map(|other| other.content).chain(public) {
            assert_eq!(traces.search().push(text.as_bytes()), None);
            assert_eq!(traces.search().push(BASE64.encode(text).as_bytes()), None);
        }
    }
}
