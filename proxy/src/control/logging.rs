use anyhow::{Context, Result, bail};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Lines that may wait for a slow standard error. Past that they are dropped, since a worker must not block.
const MAX_WAITING_LINES: usize = 4096;

/// Logs to standard error, as `EVENKEEL_LOG` and `EVENKEEL_LOG_FORMAT` say. Dropping the result writes out what is
/// waiting.
pub fn start_logging() -> Result<impl Sized> {
    let setting = |name| std::env::var(name).unwrap_or_default();
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).thread_name("log");
    let (writer, flush_on_drop) = builder.finish(std::io::stderr());
    let filter = filter(&setting("EVENKEEL_LOG"))?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(writer);
    match setting("EVENKEEL_LOG_FORMAT").as_str() {
        "" | "text" => log.init(),
        "json" => log.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
        other => bail!("EVENKEEL_LOG_FORMAT is {other:?}, and must be text or json"),
    }
    // The usual hook writes to standard error directly.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{:?}", panic.to_string())));
    Ok(flush_on_drop)
}

fn filter(setting: &str) -> Result<EnvFilter> {
    let complaint = || format!("EVENKEEL_LOG is {setting:?}, and must be error, warn, info or debug");
    // A misspelt level would pass for the name of a module, and silence all the others.
    for level in setting.split(',').filter(|directive| !directive.is_empty() && !directive.contains('=')) {
        level.parse::<LevelFilter>().ok().with_context(complaint)?;
    }
    EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse(setting).with_context(complaint)
}
