//! Carries device memory over the devices' own links, with a thread for each.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_hal::{Error, Fabric, Link, Result, Transfer};

use crate::{Address, Job, Message, Transport, spawn, too_slow};

pub struct Links {
    process: usize,
    /// For each of this process's devices.
    queues: Vec<Sender<Vec<Message>>>,
    failure: Arc<OnceLock<Error>>,
}

/// What one device's thread knows.
#[derive(Clone)]
struct Carrier {
    own: Address,
    device_counts: Vec<usize>,
    timeout: Duration,
    failure: Arc<OnceLock<Error>>,
}

impl Links {
    pub fn join(job: &Job, fabrics: Vec<Arc<dyn Fabric>>, device_counts: &[usize]) -> Result<Self> {
        let name = if job.process == 0 { fabrics[0].new_name()? } else { vec![0] };
        let name = job.all_gather("name", &name)?.swap_remove(0);
        let (failure, (report, reports)) = (Arc::new(OnceLock::new()), channel());
        let mut queues = Vec::new();
        for (device, fabric) in fabrics.into_iter().enumerate() {
            let (own, device_counts) =
                (Address { process: job.process, device }, device_counts.to_vec());
            let carrier =
                Carrier { own, device_counts, timeout: job.timeout, failure: failure.clone() };
            let ((queue, batches), name, report) = (channel(), name.clone(), report.clone());
            queues.push(queue);
            spawn(move || {
                let ranks = carrier.device_counts.iter().sum();
                let link = fabric.join(&name, carrier.rank(own), ranks, &carrier.patience());
                report.send(link.as_ref().map(drop).map_err(Error::clone)).ok();
                if let Ok(mut link) = link {
                    batches.into_iter().for_each(|batch| carrier.carry(&mut *link, batch));
                }
            })?;
        }
        drop(report);
        reports.iter().take(queues.len()).collect::<Result<()>>()?;
        Ok(Self { process: job.process, queues, failure })
    }
}

impl Carrier {
    fn rank(&self, Address { process, device }: Address) -> usize {
        self.device_counts[..process].iter().sum::<usize>() + device
    }

    fn patience(&self) -> impl Fn() -> Result<()> {
        let since = Instant::now();
        move || match self.failure.get() {
            Some(error) => Err(error.clone()),
            None if since.elapsed() > self.timeout => Err(too_slow(self.timeout)),
            None => Ok(()),
        }
    }

    fn carry(&self, link: &mut dyn Link, batch: Vec<Message>) {
        let transfer = |message: &Message| {
            let is_send = message.from == self.own;
            let peer = self.rank(if is_send { message.to } else { message.from });
            Transfer { is_send, peer, span: message.span }
        };
        let (transfers, patience): (Vec<_>, _) =
            (batch.iter().map(transfer).collect(), self.patience());
        // SAFETY: whoever posted the messages vouched for their memory.
        let result = patience().and_then(|()| unsafe { link.exchange(&transfers, &patience) });
        let blamed = |error| crate::blame(self.own.process, &batch, &error);
        let result = result.map_err(|error| self.failure.get_or_init(|| blamed(error)).clone());
        batch.into_iter().for_each(|message| (message.done)(result.clone()));
    }
}

impl Transport for Links {
    unsafe fn post(&self, batch: Vec<Message>) {
        let Some(&Message { from, to, .. }) = batch.first() else { return };
        let own = if from.process == self.process { from } else { to };
        self.queues[own.device].send(batch).expect("a link's thread lasts as long as its queue");
    }

    fn close(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    fn abort(&self, error: Error) {
        self.close(error);
    }
}
