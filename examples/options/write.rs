//! The options `--write` and `--linger`, which several examples share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use podstatus::{Config, WriteStrategy};
use std::{error::Error, time::Duration};

#[derive(clap::Args)]
pub(crate) struct WriteOptions {
    /// The form of the writes
    #[arg(long = "write", value_name = "FORM", default_value = "apply", value_parser = by_name())]
    strategy: WriteStrategy,
    /// How long a change that is not critical waits for later ones to share its write
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    linger: Duration,
}

impl WriteOptions {
    pub(crate) fn apply_to(&self, config: Config) -> Config {
        config.write_strategy(self.strategy).linger(self.linger)
    }
}

fn by_name() -> impl TypedValueParser<Value = WriteStrategy> {
    PossibleValuesParser::new(["apply", "patch"])
        .map(|name| if name == "patch" { WriteStrategy::Patch } else { WriteStrategy::Apply })
}

pub(crate) fn seconds(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
