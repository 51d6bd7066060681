//! Finding the leftmost and longest of some texts, at a speed that does not depend on their letters.
//!
//! Left to choose, `aho_corasick` looks for a few letters that are rare in English. In base 64 they are not, and
//! that made a download eight times as slow.

use aho_corasick::{AhoCorasick, Match, MatchKind, Span, packed};

pub(crate) enum Finder {
    Vectorised(packed::Searcher),
    /// For many texts or none, or a processor without the instructions.
    Automaton(AhoCorasick),
}

impl Finder {
    /// No text is empty.
    pub(crate) fn new<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let mut vectorised = packed::Config::new().match_kind(packed::MatchKind::LeftmostLongest).builder();
        vectorised.extend(texts.clone()).build().map(Self::Vectorised).or_else(|| {
            let automaton =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).prefilter(false).build(texts);
            automaton.ok().map(Self::Automaton)
        })
    }

    /// They do not overlap.
    pub(crate) fn all_in<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Match> + 'a {
        let from = move |start| {
            let span = Span { start, end: text.len() };
            match self {
                Self::Vectorised(searcher) => searcher.find_in(text, span),
                Self::Automaton(automaton) => automaton.find(aho_corasick::Input::new(text).span(span)),
            }
        };
        std::iter::successors(from(0), move |last| from(last.end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_texts_and_many_give_the_same_matches() {
        let text = format!("made-up-1-long{}made-up-1made-up-2", "x".repeat(100));
        for others in [0, 200] {
            let others: Vec<_> = (0..others).map(|number| format!("other-{number}")).collect();
            let texts = ["made-up-1", "made-up-1-long", "made-up-2"]
                .into_iter()
                .chain(others.iter().map(String::as_str));
            let finder = Finder::new(texts).unwrap();
            let found: Vec<_> =
                finder.all_in(text.as_bytes()).map(|it| (it.pattern().as_usize(), it.start())).collect();
            assert_eq!(found, [(1, 0), (0, 114), (2, 123)]);
        }
    }
}
