//! Finding secrets in what a server sends, and putting placeholders of the same length over them.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use bytes::{Bytes, BytesMut};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Value;
use crate::finder::Finder;
use crate::placeholder::{SHORTEST_RECOGNISED, fitted};

pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What tokens and their encodings are made of, beside letters and digits.
const TOKEN_PUNCTUATION: &[u8] = b"-._~+/=%\\";

/// Each spelling of some secrets, and what replaces it.
pub struct Needles {
    search: Finder,
    longest: usize,
    spellings: Vec<(Value, String)>,
    is_in_tokens: [bool; 256],
}

/// Scrubs one stream of bytes.
///
/// What it holds back at the end of a piece is the last word, whichever that is. Holding only the start of a
/// secret would let a run guess one byte by byte, from where the pieces end.
pub struct Scrubber {
    needles: Arc<Needles>,
    held: Bytes,
    has_found: bool,
}

impl Needles {
    /// `values` are looked for in every usual encoding, and `exact` as they are.
    pub fn new(values: &[(Value, String)], exact: &[(Value, String)]) -> Option<Self> {
        let long_enough = |(real, _): &&(Value, String)| real.expose().len() >= SHORTEST_RECOGNISED;
        let encoded = values.iter().flat_map(|(real, stand_in)| {
            let pairs =
                spellings(real.expose()).into_iter().zip(spellings(&fitted(stand_in, real.expose().len())));
            pairs
                .map(|(real, stand_in)| (Value::from(&*real), fitted(&stand_in, real.len())))
                .filter(|_| real.expose().len() >= SHORTEST_RECOGNISED)
        });
        let mut spellings: Vec<(Value, String)> = Vec::new();
        for spelling in exact.iter().filter(long_enough).cloned().chain(encoded) {
            if spellings.iter().all(|(known, _)| *known != spelling.0) {
                spellings.push(spelling);
            }
        }
        let patterns = spellings.iter().map(|(real, _)| real.expose());
        let mut is_in_tokens: [bool; 256] = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for byte in patterns.clone().flat_map(str::bytes).chain(TOKEN_PUNCTUATION.iter().copied()) {
            is_in_tokens[usize::from(byte)] = true;
        }
        let search = Finder::new(patterns.clone())?;
        let longest = patterns.map(str::len).max().unwrap_or_default();
        Some(Self { search, longest, spellings, is_in_tokens })
    }

    /// Scrubs something that is whole. `None` if it has no secret.
    pub fn replace(&self, text: &[u8]) -> Option<BytesMut> {
        let mut scrubbed = None;
        for found in self.search.all_in(text) {
            let scrubbed = scrubbed.get_or_insert_with(|| BytesMut::from(text));
            scrubbed[found.range()].copy_from_slice(self.spellings[found.pattern()].1.as_bytes());
        }
        scrubbed
    }

    /// For the name of a header, which has lost its capitals and gets them back on its way in.
    pub fn is_in_lower_case(&self, text: &str) -> bool {
        self.spellings.iter().any(|(real, _)| {
            text.as_bytes()
                .windows(real.expose().len())
                .any(|it| it.eq_ignore_ascii_case(real.expose().as_bytes()))
        })
    }

    fn is_in_tokens(&self, byte: &&u8) -> bool {
        self.is_in_tokens[usize::from(**byte)]
    }
}

/// As it is, in a URL, in JSON, and at each offset in base 64.
fn spellings(text: &str) -> Vec<String> {
    let in_url = utf8_percent_encode(text, RESERVED).to_string();
    let mut parts = in_url.split('%');
    let start = parts.next().unwrap_or_default().to_owned();
    let lower_case =
        parts.fold(start, |done, part| format!("{done}%{}{}", part[..2].to_ascii_lowercase(), &part[2..]));
    let in_json = text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut all = vec![
        text.to_owned(),
        in_url.replace("%2F", "/"),
        in_url,
        lower_case,
        in_json.replace('/', "\\/"),
        in_json,
    ];
    for (engine, offset) in
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].iter().flat_map(|it| (0..3).map(move |offset| (it, offset)))
    {
        let encoded = engine.encode([&[0; 2][..offset], text.as_bytes()].concat());
        // The characters at either end also depend on the neighbours.
        let own = (offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6;
        all.push(encoded.get(own).unwrap_or_default().to_owned());
    }
    all
}

impl Scrubber {
    pub fn new(needles: Arc<Needles>) -> Self {
        Self { needles, held: Bytes::new(), has_found: false }
    }

    /// Returns what can go on now, in two parts so that a large piece need not be copied.
    pub fn push(&mut self, mut piece: Bytes) -> [Bytes; 2] {
        let needles = Arc::clone(&self.needles);
        let mut first = Bytes::new();
        if !self.held.is_empty() {
            // No secret reaches across the first byte that tokens do not have.
            let word = piece.iter().take_while(|byte| needles.is_in_tokens(byte)).count();
            let joined = Bytes::from([&self.held[..], &piece.split_to(word)].concat());
            if piece.is_empty() { piece = joined } else { first = self.scrub(joined) }
        }
        let last_word =
            piece.iter().rev().take(needles.longest).take_while(|byte| needles.is_in_tokens(byte)).count();
        // A secret that is whole and reaches into what is held goes on with the rest.
        let mut cut = piece.len() - last_word;
        let mut scrubbed = None;
        for found in needles.search.all_in(&piece).take_while(|found| found.start() < piece.len() - last_word)
        {
            let scrubbed = scrubbed.get_or_insert_with(|| BytesMut::from(&piece[..]));
            scrubbed[found.range()].copy_from_slice(needles.spellings[found.pattern()].1.as_bytes());
            (cut, self.has_found) = (cut.max(found.end()), true);
        }
        self.held = Bytes::copy_from_slice(&piece[cut..]);
        [first, scrubbed.map_or(piece, BytesMut::freeze).slice(..cut)]
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// For a stream that has gone quiet: gives up what is held, except the start of a secret.
    pub fn relent(&mut self) -> Bytes {
        let held = self.finish();
        let starts_one = |at: &usize| {
            self.needles.spellings.iter().any(|(real, _)| real.expose().as_bytes().starts_with(&held[*at..]))
        };
        let cut = (0..held.len()).find(starts_one).unwrap_or(held.len());
        self.held = held.slice(cut..);
        held.slice(..cut)
    }

    /// For the end of a message, after which no secret can go on.
    pub fn finish(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        self.scrub(held)
    }

    pub fn has_found(&self) -> bool {
        self.has_found
    }

    fn scrub(&mut self, text: Bytes) -> Bytes {
        let scrubbed = self.needles.replace(&text);
        self.has_found |= scrubbed.is_some();
        scrubbed.map_or(text, BytesMut::freeze)
    }
}

impl fmt::Debug for Needles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Needles").finish_non_exhaustive()
    }
}

impl fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrubber").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REAL: &str = "made+up/secret-0123456789";
    const HELD: &str = "CaissonPlaceholder1234567";

    fn scrubber() -> Scrubber {
        Scrubber::new(Arc::new(Needles::new(&[(REAL.into(), HELD.into())], &[]).unwrap()))
    }

    fn passed(scrubber: &mut Scrubber, piece: &str) -> String {
        String::from_utf8(scrubber.push(Bytes::copy_from_slice(piece.as_bytes())).concat()).unwrap()
    }

    #[test]
    fn what_is_held_does_not_depend_on_a_guess() {
        for guess in ["made+u", "made+x", "zzzzzz"] {
            assert_eq!(passed(&mut scrubber(), &format!("guess: {guess}")), "guess: ");
        }
        assert_eq!(passed(&mut scrubber(), "data: made\n\n"), "data: made\n\n");
    }

    #[test]
    fn every_usual_encoding_is_found() {
        let in_base64 =
            ["", "u:", "us:", "use:"].map(|user| STANDARD_NO_PAD.encode(format!("{user}{REAL}!")));
        let others =
            ["made%2Bup%2Fsecret-0123456789", "made%2bup%2fsecret-0123456789", "made+up\\/secret-0123456789"];
        for text in in_base64.iter().map(String::as_str).chain(others) {
            let scrubbed = scrubber().needles.replace(text.as_bytes()).unwrap();
            assert_eq!(scrubbed.len(), text.len());
            let decoded = STANDARD_NO_PAD.decode(&scrubbed).ok().filter(|_| !others.contains(&text));
            assert!(
                String::from_utf8_lossy(&decoded.unwrap_or(scrubbed.into())).contains(&HELD[1..20]),
                "{text}"
            );
        }
    }

    proptest! {
        #[test]
        fn no_way_to_cut_a_stream_changes_what_comes_out(
            parts in prop::collection::vec(prop::sample::select(vec![REAL, "made+up/", " ", "x", "\n", "0123456789abcdefghijklmnopqrstuvwxyz"]), 0..12),
            cuts in prop::collection::vec((1..40usize, any::<bool>()), 300),
        ) {
            let (text, mut scrubber, mut out) = (parts.concat(), scrubber(), String::new());
            let mut rest = &text[..];
            for (length, goes_quiet) in cuts {
                let piece;
                (piece, rest) = rest.split_at(length.min(rest.len()));
                out += &passed(&mut scrubber, piece);
                if goes_quiet {
                    out += str::from_utf8(&scrubber.relent()).unwrap();
                }
            }
            out += &passed(&mut scrubber, rest);
            out += str::from_utf8(&scrubber.finish()).unwrap();
            prop_assert_eq!(out, text.replace(REAL, HELD));
        }
    }

    #[test]
    fn fuzz_scrubber() {
        let needles = std::panic::AssertUnwindSafe(scrubber().needles);
        let samples = [format!("\x03a {REAL}{REAL} made+up/"), format!("\x11{}", spellings(REAL).join("\""))];
        caisson_testkit::fuzz(&samples, |input| {
            let Some((size, text)) = input.split_first() else { return };
            let (mut scrubber, mut passed) = (Scrubber::new(Arc::clone(&needles)), Vec::new());
            for piece in text.chunks(usize::from(size >> 1) + 1) {
                passed.extend(scrubber.push(Bytes::copy_from_slice(piece)).concat());
                if size & 1 == 1 {
                    passed.extend(scrubber.relent());
                }
            }
            passed.extend(scrubber.finish());
            assert!(passed.len() == text.len() && needles.replace(&passed).is_none());
        });
    }
}
