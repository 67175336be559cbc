//! A UCC team of all the processes, in which a message is a broadcast between two of them.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ptr::{null, null_mut, with_exposed_provenance};
use std::slice::from_raw_parts;
use std::time::Instant;

use ferrule_hal::{Error, ErrorKind, Result};

use crate::sys::{self, Functions, Handle, Status};
use crate::{Job, Message};

/// It is never destroyed, since that takes a barrier among processes that may be gone.
pub struct Team {
    functions: Functions,
    context: Handle,
    team: Handle,
}

/// A request begins with its status.
pub struct Request(*mut Status);

// SAFETY: UCC is started for use from many threads.
unsafe impl Send for Team {}
// SAFETY: as above.
unsafe impl Send for Request {}

/// How UCC's processes swap their addresses. It does so only while the team is made.
struct Rendezvous<'a> {
    job: &'a Job<'a>,
    rounds: Cell<usize>,
    failure: RefCell<Option<Error>>,
}

unsafe extern "C" fn all_gather(
    own: *mut u8,
    all: *mut u8,
    size: usize,
    context: usize,
    request: *mut Handle,
) -> Status {
    // SAFETY: UCC passes back the context, with room for `size` bytes from each process.
    unsafe {
        let Rendezvous { job, rounds, failure } = &*with_exposed_provenance(context);
        let topic = format!("ucc/{}", rounds.replace(rounds.get() + 1));
        let gathered = job.all_gather(&topic, from_raw_parts(own, size)).and_then(|parts| {
            let are_alike = parts.iter().all(|part| part.len() == size);
            are_alike
                .then(|| parts.concat())
                .ok_or_else(|| Error::invalid("the processes' UCCs differ"))
        });
        request.write(std::ptr::dangling_mut());
        match gathered {
            Ok(bytes) => all.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            Err(error) => drop(failure.replace(Some(error))),
        }
        if failure.borrow().is_some() { sys::FAILED } else { sys::OK }
    }
}

extern "C" fn is_done(_: Handle) -> Status {
    sys::OK
}

pub fn load(job: &Job) -> Result<Functions> {
    Functions::load(&job.library).map_err(|error| {
        let help = "several processes need UCC; install it, or name it in FERRULE_UCC_LIBRARY";
        Error::new(ErrorKind::Unavailable, format!("{help}: {error}"))
    })
}

impl Team {
    /// Returns once every process has called it.
    pub fn join(functions: Functions, job: &Job) -> Result<Self> {
        let rendezvous = Rendezvous { job, rounds: Cell::new(0), failure: RefCell::new(None) };
        let out_of_band = sys::OutOfBand {
            all_gather: Some(all_gather),
            test: Some(is_done),
            free: Some(is_done),
            context: (&raw const rendezvous).expose_provenance(),
            size: job.processes as u32,
            rank: job.process as u32,
        };
        let mut team = Self { functions, context: null_mut(), team: null_mut() };
        let joined =
            team.create_context(out_of_band).and_then(|()| team.create_team(out_of_band, job));
        rendezvous.failure.take().map_or(joined, Err).map(|()| team)
    }

    fn create_context(&mut self, out_of_band: sys::OutOfBand) -> Result<()> {
        let (f, [major, minor]) = (&self.functions, sys::API_VERSION);
        let (mask, thread_mode) = (sys::LIBRARY_HAS_THREAD_MODE, sys::THREAD_MULTIPLE);
        let threads = sys::LibraryParameters { mask, thread_mode, ..Default::default() };
        let mask = sys::CONTEXT_HAS_OUT_OF_BAND;
        let parameters = sys::ContextParameters { mask, out_of_band, ..Default::default() };
        let [mut settings, mut library, mut context] = [null_mut(); 3];
        // SAFETY: each call is given what the one before made.
        unsafe {
            self.check((f.ucc_lib_config_read)(null(), null(), &mut settings))?;
            let started = (f.ucc_init_version)(major, minor, &threads, settings, &mut library);
            (f.ucc_lib_config_release)(settings);
            self.check(started)?;
            self.check((f.ucc_context_config_read)(library, null(), &mut settings))?;
            let created = (f.ucc_context_create)(library, &parameters, settings, &mut context);
            (f.ucc_context_config_release)(settings);
            self.check(created)?;
        }
        self.context = context;
        Ok(())
    }

    fn create_team(&mut self, out_of_band: sys::OutOfBand, job: &Job) -> Result<()> {
        let (mask, endpoint) = (sys::TEAM_FIELDS, job.process as u64);
        let parameters = sys::TeamParameters { mask, endpoint, out_of_band, ..Default::default() };
        let (f, start) = (&self.functions, Instant::now());
        // SAFETY: the context is live, and so is the team once it is posted.
        unsafe {
            let posted =
                (f.ucc_team_create_post)(&mut self.context, 1, &parameters, &mut self.team);
            self.check(posted)?;
            while !self.check((f.ucc_team_create_test)(self.team))? {
                if start.elapsed() > job.timeout {
                    return Err(Error::new(
                        ErrorKind::DeadlineExceeded,
                        "UCC cannot reach the other processes",
                    ));
                }
                self.progress()?;
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Whether the work has ended.
    fn check(&self, status: Status) -> Result<bool> {
        if status >= sys::OK {
            return Ok(status == sys::OK);
        }
        // SAFETY: UCC has a static string for any status.
        let text = unsafe { CStr::from_ptr((self.functions.ucc_status_string)(status)) };
        Err(Error::new(ErrorKind::Unavailable, format!("UCC failed: {}", text.to_string_lossy())))
    }

    pub fn progress(&self) -> Result<()> {
        // SAFETY: the context is live.
        self.check(unsafe { (self.functions.ucc_context_progress)(self.context) }).map(drop)
    }

    /// # Safety
    /// The message's memory stays until the request has ended, or the team makes no more progress.
    pub unsafe fn post(&self, message: &Message) -> Result<Request> {
        let [from, to] = [message.from.process, message.to.process];
        let mut arguments = sys::CollectiveArguments {
            mask: sys::HAS_TAG_AND_ACTIVE_SET,
            kind: sys::BROADCAST,
            address: message.span.address as usize,
            count: message.span.bytes as u64,
            element: sys::UINT8,
            root: from as u64,
            tag: (message.from.device * crate::MOST_DEVICES + message.to.device) as u16,
            first_member: from as u64,
            member_stride: to as i64 - from as i64,
            members: 2,
            ..Default::default()
        };
        let mut request = null_mut();
        // SAFETY: the team is live, and the caller vouches for the memory.
        unsafe {
            self.check((self.functions.ucc_collective_init)(
                &mut arguments,
                &mut request,
                self.team,
            ))?;
            self.check((self.functions.ucc_collective_post)(request))?;
        }
        Ok(Request(request))
    }

    /// Frees a request that has ended, and gives back one that has not.
    pub fn poll(&self, request: Request) -> Result<Option<Request>> {
        // SAFETY: the request is live until it is finalised.
        unsafe {
            if !self.check(request.0.read_volatile())? {
                return Ok(Some(request));
            }
            self.check((self.functions.ucc_collective_finalize)(request.0)).map(|_| None)
        }
    }
}
