//! The bounded queue through which collectors reach the engine.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use warpwatch_model::messages::Input;

use crate::sys::Waker;

pub const QUEUE_CAPACITY: usize = 1024;

#[derive(Clone)]
pub struct Sink {
    inputs: SyncSender<Input>,
    waker: Arc<Waker>,
}

impl Sink {
    /// The engine's thread reads the receiver, and `waker` wakes that thread for each input.
    pub fn new(waker: Arc<Waker>) -> (Self, Receiver<Input>) {
        let (inputs, receiver) = sync_channel(QUEUE_CAPACITY);
        (Self { inputs, waker }, receiver)
    }

    /// Waits while the queue is full, so no input is lost.
    pub fn send(&self, input: Input) {
        // This fails only if the engine has panicked, which /healthz reports.
        let _ = self.inputs.send(input);
        self.waker.wake();
    }
}
