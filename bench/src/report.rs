use anyhow::{Result, ensure};

/// The targets that were missed.
#[derive(Default)]
pub(crate) struct Report(Vec<String>);

impl Report {
    pub(crate) fn target(&mut self, is_met: bool, what: String) {
        self.0.extend((!is_met).then_some(what));
    }

    pub(crate) fn conclude(self) -> Result<()> {
        ensure!(self.0.is_empty(), "targets missed:\n{}", self.0.join("\n"));
        Ok(())
    }
}

pub(crate) fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// To about three digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|bound| value < *bound).count();
    format!("{value:.decimals$}")
}

/// The median, with the least and the most.
pub(crate) fn spread(values: &[f64]) -> String {
    let ends = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).map(figure));
    let [Some(least), Some(most)] = ends else { return String::new() };
    format!("{} ({least}–{most})", figure(median(values.iter().copied())))
}

pub(crate) fn percentile<T: Copy>(sorted: &[T], percent: usize) -> T {
    sorted[sorted.len() * percent / 100]
}
