//! Works through an input on several threads, and hands the results over in order.
//!
//! Each thread reads a piece, which one does at a time, and then works on it while it is still in
//! that core's cache. No thread waits for another to finish, and the caller is one of the threads.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use crate::error::Error;

/// A piece of the input, with the work to do on it.
pub struct Task<T, E> {
    /// About how much memory the piece and its result take.
    bytes: usize,
    work: Box<dyn FnOnce() -> Result<T, E> + Send>,
}

impl<T, E> Task<T, E> {
    pub fn new(bytes: usize, work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Self {
        Self { bytes, work: Box::new(work) }
    }
}

type Input<T, E> = Box<dyn FnMut() -> Result<Option<Task<T, E>>, E> + Send>;
/// A task's result, or its panic.
type Outcome<T, E> = thread::Result<Result<T, E>>;

pub struct Relay<T, E> {
    shared: Arc<Shared<T, E>>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared<T, E> {
    state: Mutex<State<T, E>>,
    changed: Condvar,
}

struct State<T, E> {
    /// None while a thread reads it, and after its end.
    input: Option<Input<T, E>>,
    is_ended: bool,
    /// The bytes and, once it is there, the outcome of each task that is yet to be handed over.
    ahead: VecDeque<(usize, Option<Outcome<T, E>>)>,
    handed_over: usize,
    bytes_ahead: usize,
    budget: usize,
}

type Locked<'a, T, E> = MutexGuard<'a, State<T, E>>;

impl<T: Send + 'static, E: Send + 'static> Relay<T, E> {
    /// Starts all `threads` but the caller's. They pause while `budget` bytes await the caller.
    pub fn start(
        threads: usize,
        budget: usize,
        input: impl FnMut() -> Result<Option<Task<T, E>>, E> + Send + 'static,
    ) -> Result<Self, Error> {
        let state = Mutex::new(State {
            input: Some(Box::new(input)),
            is_ended: false,
            ahead: VecDeque::new(),
            handed_over: 0,
            bytes_ahead: 0,
            budget,
        });
        let shared = Arc::new(Shared { state, changed: Condvar::new() });
        let mut relay = Self { shared, helpers: Vec::new() };
        for _ in 1..threads {
            let shared = relay.shared.clone();
            let help = move || drop(shared.work_until(|state| state.is_ended));
            let helper = thread::Builder::new().spawn(help);
            relay.helpers.push(helper.map_err(|e| Error(format!("{e}; ask for fewer threads")))?);
        }
        Ok(relay)
    }

    /// The next result, or the error that reading or working met there. None after the last.
    pub fn receive(&mut self) -> Result<Option<T>, E> {
        let mut state = self.shared.work_until(|state| match state.ahead.front() {
            Some((_, outcome)) => outcome.is_some(),
            None => state.is_ended,
        });
        let Some((bytes, Some(outcome))) = state.ahead.pop_front() else { return Ok(None) };
        state.handed_over += 1;
        state.bytes_ahead -= bytes;
        drop(state);
        self.shared.changed.notify_all();
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).map(Some)
    }
}

impl<T, E> Drop for Relay<T, E> {
    fn drop(&mut self) {
        self.shared.lock().is_ended = true;
        self.shared.changed.notify_all();
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl<T, E> Shared<T, E> {
    fn lock(&self) -> Locked<'_, T, E> {
        self.state.lock().expect("tasks run outside the lock")
    }

    fn work_until(&self, is_done: impl Fn(&State<T, E>) -> bool) -> Locked<'_, T, E> {
        let mut state = self.lock();
        while !is_done(&state) {
            let has_room = state.ahead.is_empty() || state.bytes_ahead < state.budget;
            state = match state.input.take_if(|_| has_room) {
                Some(input) => {
                    drop(state);
                    self.do_one_task(input);
                    self.lock()
                }
                None => self.changed.wait(state).expect("tasks run outside the lock"),
            };
        }
        state
    }

    fn do_one_task(&self, mut input: Input<T, E>) {
        let task = match catch_unwind(AssertUnwindSafe(&mut input)) {
            Ok(Ok(Some(task))) => task,
            Ok(Ok(None)) => return self.end(None),
            Ok(Err(error)) => return self.end(Some(Ok(Err(error)))),
            Err(panic) => return self.end(Some(Err(panic))),
        };
        let number = self.change(|state| {
            state.input = Some(input);
            state.bytes_ahead += task.bytes;
            state.ahead.push_back((task.bytes, None));
            state.handed_over + state.ahead.len() - 1
        });
        let outcome = catch_unwind(AssertUnwindSafe(task.work));
        self.change(|state| state.ahead[number - state.handed_over].1 = Some(outcome));
    }

    fn end(&self, failure: Option<Outcome<T, E>>) {
        self.change(|state| {
            state.ahead.extend(failure.map(|failure| (0, Some(failure))));
            state.is_ended = true;
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut State<T, E>) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }
}

#[cfg(test)]
mod tests {
    use std::{
        iter::from_fn,
        sync::{
            Barrier,
            atomic::{AtomicUsize, Ordering::SeqCst},
        },
        time::Duration,
    };

    use super::*;

    type Numbers = Relay<usize, usize>;

    /// Tasks of 10 bytes each; `read` may fail in place of one.
    fn numbers(
        threads: usize,
        count: usize,
        read: impl Fn(usize) -> Result<(), usize> + Send + 'static,
        work: impl Fn(usize) -> Result<usize, usize> + Clone + Send + 'static,
    ) -> Numbers {
        let mut numbers = 0..count;
        let input = move || {
            let (Some(number), work) = (numbers.next(), work.clone()) else { return Ok(None) };
            read(number).map(|()| Some(Task::new(10, move || work(number))))
        };
        Relay::start(threads, 80, input).unwrap()
    }

    fn slowly(number: usize) -> Result<usize, usize> {
        thread::sleep(Duration::from_micros(fastrand::u64(..200)));
        Ok(number)
    }

    fn until_error(mut relay: Numbers) -> (Vec<usize>, Option<usize>) {
        let mut error = None;
        let results = from_fn(|| relay.receive().map_err(|at| error = Some(at)).ok()?).collect();
        (results, error)
    }

    #[test]
    fn results_keep_their_order_on_any_number_of_threads() {
        for (threads, count) in [(1, 50), (2, 500), (9, 500), (3, 0)] {
            let relay = numbers(threads, count, |_| Ok(()), slowly);
            assert_eq!(until_error(relay), ((0..count).collect(), None));
        }
    }

    #[test]
    fn the_first_error_in_the_input_wins_after_all_before_it() {
        let fails_from = |first| move |number| if number < first { Ok(()) } else { Err(number) };
        for (read, work) in [(40, 43), (43, 40)] {
            let work = move |number| fails_from(work)(number).and_then(|()| slowly(number));
            let relay = numbers(6, 100, fails_from(read), work);
            assert_eq!(until_error(relay), ((0..40).collect(), Some(40)));
        }
    }

    #[test]
    fn all_threads_work_at_once_and_the_caller_is_one() {
        let together = Arc::new(Barrier::new(4));
        let work = move |number| {
            together.wait();
            Ok(number)
        };
        assert_eq!(until_error(numbers(4, 4, |_| Ok(()), work)).0, [0, 1, 2, 3]);
    }

    #[test]
    fn helpers_read_no_further_ahead_than_the_budget() {
        let read = Arc::new(AtomicUsize::new(0));
        let counter = read.clone();
        let count = move |number| {
            counter.store(number + 1, SeqCst);
            Ok(())
        };
        let mut relay = numbers(4, usize::MAX, count, Ok);
        for handed_over in 0..5 {
            while read.load(SeqCst) < handed_over + 8 {
                thread::yield_now();
            }
            thread::sleep(Duration::from_millis(5));
            assert_eq!(read.load(SeqCst), handed_over + 8);
            assert_eq!(relay.receive(), Ok(Some(handed_over)));
        }
    }

    #[test]
    #[should_panic(expected = "a bug")]
    fn a_panic_reaches_the_caller_and_is_not_taken_for_the_end() {
        let work = |number| if number == 7 { panic!("a bug") } else { slowly(number) };
        until_error(numbers(4, 100, |_| Ok(()), work));
    }
}
