use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Lines that may wait for a slow standard error. Past that they are dropped, since a worker must not block.
const MAX_WAITING_LINES: usize = 4096;

/// Logs to standard error at the level in `EVENKEEL_LOG`. Dropping the result writes out what is waiting.
pub fn start_logging() -> impl Sized {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).thread_name("log");
    let (writer, flush_on_drop) = builder.finish(std::io::stderr());
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("EVENKEEL_LOG");
    tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy()).with_target(false).with_writer(writer).init();
    // The usual hook writes to standard error directly.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{:?}", panic.to_string())));
    flush_on_drop
}
