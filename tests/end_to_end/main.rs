//! The real binary and the public library, against a scripted model server on the loopback.

mod commands;
mod errors;
mod library;
mod recovery;
mod server;
mod site;
