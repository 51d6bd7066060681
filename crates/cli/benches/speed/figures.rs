//! From samples to figures and verdicts.

use std::time::Instant;

pub(crate) fn milliseconds(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// The sample that this share of all samples is below.
pub(crate) fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * share) as usize).min(samples.len() - 1)]
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&mut Vec::from_iter(samples), 0.5)
}

/// Returns each round's figures, in the order of the contenders. Another one goes first in each round.
pub(crate) fn in_turns(rounds: usize, count: usize, mut measure: impl FnMut(usize) -> f64) -> Vec<Vec<f64>> {
    let round = |round| {
        let mut figures = vec![0.0; count];
        (0..count).map(|turn| (turn + round) % count).for_each(|turn| figures[turn] = measure(turn));
        figures
    };
    (0..rounds).map(round).collect()
}

pub(crate) fn at_most(figure: f64, target: f64) -> String {
    verdict(&format!("at most {target}"), figure <= target)
}

pub(crate) fn at_least(figure: f64, target: f64) -> String {
    verdict(&format!("at least {target}"), figure >= target)
}

pub(crate) fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "MISSED" })
}
