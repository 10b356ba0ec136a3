//! Counts the steps of loops whose length a traced process controls, so that tests can bound a cost
//! without a clock. Outside tests it compiles to nothing.

#[cfg(test)]
thread_local! {
    pub static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[inline(always)]
pub fn note_steps(_steps: usize) {
    #[cfg(test)]
    STEPS.set(STEPS.get() + _steps);
}
