//! The flags of `serve`.

use std::net::SocketAddr;
use std::num::NonZeroU16;

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The address to listen on; a non-loopback address needs CORROBORA_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642")]
    pub listen: SocketAddr,
    /// A host name that clients may use, besides localhost; repeatable
    #[arg(long, value_name = "NAME")]
    pub host: Vec<String>,
    /// How many runs execute concurrently
    #[arg(long, value_name = "N", default_value = "32")]
    pub jobs: NonZeroU16,
    /// How many runs may wait in the queue; further requests get status 429
    #[arg(long, value_name = "N", default_value_t = 1024)]
    pub queue: u32,
    /// The maximum number of Searchers that a request may ask for
    #[arg(long, value_name = "N", default_value_t = 64)]
    pub max_k: usize,
    /// A training's output folder, whose curves and rubrics the page will show; repeatable
    #[cfg(feature = "train")]
    #[arg(long, value_name = "DIR")]
    pub training: Vec<std::path::PathBuf>,
}
