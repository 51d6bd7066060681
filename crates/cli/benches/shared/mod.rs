//! What the benchmarks share.

use caisson_testkit::Who;

pub(crate) fn who() -> Who {
    if std::env::args().any(|argument| argument == "--as-root") { Who::Root } else { Who::User }
}

/// The sample that this share of all samples is below.
pub(crate) fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * share) as usize).min(samples.len() - 1)]
}

pub(crate) fn verdict(ratio: f64, target: f64) -> String {
    format!("at most {target}: {}", if ratio <= target { "met" } else { "MISSED" })
}
