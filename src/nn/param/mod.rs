//! Parameters and buffers, and the state behind them.
pub(super) mod buffer;
pub(super) mod family;
pub(super) mod init;
pub(super) mod shared;
pub(super) mod state;
pub(super) mod typed;
