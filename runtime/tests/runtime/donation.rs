use std::thread;

use ferrule_runtime::{Error, ExecuteOptions};

use crate::support::*;

#[test]
fn a_result_takes_over_its_donor() {
    for device in devices() {
        for length in [1, 100_000] {
            let x = upload(&device, &vec![2; length]);
            let before = address(&x);
            let y = call(&triple(&device, length, 1, Some(0)), &[&x]);
            assert!(x.is_deleted() && read::<u32>(&x).is_err());
            assert!(address(&y) == before && words(&y) == vec![7; length]);
        }
    }
}

#[test]
fn what_cannot_be_taken_is_copied() {
    for device in devices() {
        let (step, x) = (triple(&device, 1, 1, Some(0)), upload(&device, &[2]));
        let options = ExecuteOptions { non_donatable: &[0], ..Default::default() };
        assert_eq!(words(&step.execute(&[&x], options).unwrap().outputs[0]), [7]);
        let view = x.external_reference().unwrap();
        assert_eq!([words(&call(&step, &[&x])), words(&x)], [[7], [2]]);
        drop(view);

        let mut host = [2_u32];
        // SAFETY: the array outlives the tensor.
        let imported =
            unsafe { device.import(vector(1), host.as_mut_ptr().cast(), Box::new(|| ())) };
        let imported = imported.unwrap();
        assert_eq!(words(&call(&step, &[&imported])), [7]);
        assert!(imported.is_deleted() && host == [2]);
    }
}

#[test]
fn a_donation_waits_for_readers_but_not_for_their_success() {
    for device in devices() {
        let (x, reader) = (upload(&device, &[2]), triple(&device, 1, 2, None));
        let ((succeed, first), (fail, second)) = (pending(&device, &[0]), pending(&device, &[0]));
        let readings = [call(&reader, &[&x, &first]), call(&reader, &[&x, &second])];
        let y = call(&triple(&device, 1, 1, Some(0)), &[&x]);
        fail.fulfil(Err(Error::invalid("no data")));
        assert!(readings[1].ready().wait().is_err() && !y.ready().is_ready());
        succeed.fulfil(Ok(()));
        assert_eq!([words(&readings[0]), words(&y)], [[7], [7]]);
    }
}

#[test]
fn a_refused_call_donates_nothing() {
    let device = open("local-task", 3);
    let (step, x, long) =
        (triple(&device, 1, 2, Some(0)), upload(&device, &[2]), upload(&device, &[]));
    let error = step.execute(&[&x, &x], ExecuteOptions::default()).err().unwrap();
    assert!(error.message().contains("the same buffer"));
    assert!(step.execute(&[&x, &long], ExecuteOptions::default()).is_err());
    assert_eq!(words(&x), [2]);
}

#[test]
fn random_mixtures_from_many_threads_match_a_model() {
    for device in devices() {
        for length in [4, 25_000] {
            let steps = [None, Some(0)].map(|donor| triple(&device, length, 2, donor));
            let shared = upload(&device, &vec![0; length]);
            let work = |seed: u64| {
                let mut random = fastrand::Rng::with_seed(seed);
                let (promise, first) = pending(&device, &vec![0; length]);
                let mut promise = Some(promise);
                let mut live = vec![(first, 0_u32), (upload(&device, &vec![1; length]), 1)];
                for _ in 0..150 {
                    let (input, other) = (random.usize(..live.len()), random.usize(..live.len()));
                    let other = if other == input { &shared } else { &live[other].0 };
                    let output = call(&steps[random.usize(..2)], &[&live[input].0, other]);
                    live.push((output, live[input].1.wrapping_mul(3).wrapping_add(1)));
                    live.retain(|(tensor, _)| !tensor.is_deleted());
                    if random.u8(..50) == 0 {
                        promise.take().into_iter().for_each(|promise| promise.fulfil(Ok(())));
                    }
                }
                promise.into_iter().for_each(|promise| promise.fulfil(Ok(())));
                assert!(live.iter().all(|(tensor, value)| words(tensor) == vec![*value; length]));
            };
            thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
            assert_eq!(device.memory_stats().bytes_in_use, 4 * length);
        }
    }
}
