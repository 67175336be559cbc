use std::sync::mpsc;

use ferrule_runtime::{Device, Error, Result};

use crate::support::*;

#[test]
fn a_failed_call_spoils_only_its_dependents() {
    for device in devices() {
        let (host, step) = (host_program(&device), triple(&device, 1, 1, None));
        let x = upload(&device, &[1]);
        for _ in 0..3 {
            let bad = call_host(&host, &x, |_| Err(Error::invalid("negative input")));
            let good = call_host(&host, &x, |x| Ok(x + u32::from(denormals_work())));
            assert_eq!(read::<u32>(&call(&step, &[&bad])), Err(Error::invalid("negative input")));
            assert_eq!(words(&call(&step, &[&good])), [7]);
        }
        assert!(read::<u32>(&call(&host, &[&x])).unwrap_err().message().contains("no handler"));
    }
}

#[test]
fn calls_may_submit_and_wait() {
    fn factorial(device: &Device, n: u32) -> Result<u32> {
        let inner = device.clone();
        let step = move |n| Ok(if n == 0 { 1 } else { n * factorial(&inner, n - 1)? });
        let result = call_host(&host_program(device), &upload(device, &[n]), step);
        let (sender, receiver) = mpsc::channel();
        result.ready().on_ready(move |result| sender.send(result).unwrap());
        receiver.recv().unwrap().map(|()| words(&result)[0])
    }
    for device in devices() {
        assert_eq!(factorial(&device, 6), Ok(720));
    }
}

#[test]
fn one_threads_calls_come_in_order() {
    for device in devices() {
        let (host, (sender, seen)) = (host_program(&device), mpsc::channel());
        for value in 0..300 {
            let sender = sender.clone();
            call_host(&host, &upload(&device, &[value]), move |x| {
                std::thread::yield_now();
                sender.send(x).unwrap();
                Ok(x)
            });
        }
        drop(sender);
        assert!(seen.into_iter().eq(0..300));
    }
}
