//! Parameters and buffers, and the state behind them.
pub(super) mod buffer;
pub(super) mod cell;
pub(super) mod clone_group;
pub(super) mod init;
pub(super) mod state;
pub(super) mod typed;
