//! What the commands for people write to a terminal or a pipe.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// A longer cell sticks out, and does not widen every row.
const MAX_PADDING: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// A reader that has left, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(json(value)? + "\n"))
}

/// JSON lets DEL and the C1 controls stand as they are, and terminals obey them.
fn json(value: &impl Serialize) -> Result<String> {
    let mut safe = String::new();
    for letter in serde_json::to_string_pretty(value)?.chars() {
        match letter {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(letter)),
            _ => safe.push(letter),
        }
    }
    Ok(safe)
}

pub(crate) fn wants_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Someone else's text, with whatever could steer a terminal or reorder a line spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' => safe.push(letter),
            _ => safe.extend(letter.escape_debug()),
        }
    }
    safe
}

/// The error and its causes on one line. Some libraries quote a cause in the error above it too.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") })
}

/// One line for each row, with the cells made printable. Columns from `first_number` on are aligned right.
pub(crate) fn columns(rows: &[Vec<String>], first_number: usize) -> Vec<String> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).map(|width| width.min(MAX_PADDING)).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            if column < first_number { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_are_spelled_out_and_words_are_kept() {
        assert_eq!(printable("\u{1b}[2J\u{9b}\u{202e}\n\"café\""), r#"\u{1b}[2J\u{9b}\u{202e}\n"café""#);
        assert_eq!(json(&"\u{1b}\u{7f}\u{9b}é").unwrap(), r#""\u001b\u007f\u009bé""#);
    }

    #[test]
    fn a_huge_cell_does_not_widen_the_other_rows() {
        let lines = columns(&[vec!["x".repeat(70_000), "1".into()], vec!["y".into(), "2".into()]], 1);
        assert_eq!((lines[0].len(), lines[1].len()), (70_003, MAX_PADDING + 3));
    }
}
