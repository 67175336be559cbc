//! Custom calls into handlers that were built against the XLA FFI, as `jax.ffi` registers them.

mod attributes;
mod registry;
mod services;

use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering};

use ferrule_hal::{Error, Result};
use ferrule_program::{HostCall, Slot, Step, TensorType};
use ferrule_runtime::{HostOperand, HostResult};
use pjrt_sys::ffi::*;

use self::attributes::Attributes;
use self::registry::Stages;
pub use self::registry::{register_target, register_type};
use self::services::{Context, States};
use crate::{callback, element};

/// Which run a call belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    id: i64,
    device: i32,
}

impl Run {
    pub fn new(device: i32) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), device }
    }
}

/// The custom calls of one program, each bound to its handler and instantiated.
pub(crate) struct CallSites(Vec<CallSite>);

/// Calls that agree in target, attributes and types share one of these, and so their state.
struct CallSite {
    call: HostCall,
    stages: Stages,
    attributes: Attributes,
    aliases: Vec<(usize, usize)>,
    /// The operands, then the results.
    types: Vec<TensorType>,
    operand_count: usize,
    instance: States,
}

impl CallSites {
    pub fn new(steps: &[Step]) -> Result<Self> {
        let mut sites = Self(Vec::new());
        sites.add(steps)?;
        Ok(sites)
    }

    fn add(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Host { call, operands, results } => self.bind(call, operands, results)?,
                Step::Repeat { body, .. } => self.add(body)?,
                Step::While { condition, body, .. } => {
                    self.add(condition)?;
                    self.add(body)?;
                }
                Step::Case { branches, .. } => branches.iter().try_for_each(|b| self.add(b))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn bind(
        &mut self,
        call: &HostCall,
        operands: &[(Slot, TensorType)],
        results: &[(Slot, TensorType)],
    ) -> Result<()> {
        let HostCall::Custom { target, attributes, aliases } = call else { return Ok(()) };
        let types = operands.iter().chain(results).map(|(_, ty)| ty);
        if target == callback::TARGET || self.find(call, operands.len(), types.clone()).is_some() {
            return Ok(());
        }
        let site = CallSite {
            call: call.clone(),
            stages: registry::find_target(target)?,
            attributes: Attributes::new(attributes),
            aliases: aliases.clone(),
            types: types.cloned().collect(),
            operand_count: operands.len(),
            instance: States::default(),
        };
        let context = Context::new(&site.instance, None);
        let no_data = vec![ptr::null_mut(); site.types.len()];
        site.invoke(XLA_FFI_ExecutionStage_INSTANTIATE, &context, &no_data)?;
        drop(context);
        self.0.push(site);
        Ok(())
    }

    fn find<'a>(
        &self,
        call: &HostCall,
        operand_count: usize,
        types: impl Iterator<Item = &'a TensorType> + Clone,
    ) -> Option<&CallSite> {
        self.0.iter().find(|site| {
            site.call == *call
                && site.operand_count == operand_count
                && site.types.iter().eq(types.clone())
        })
    }

    pub fn call(
        &self,
        call: &HostCall,
        run: Run,
        operands: &[HostOperand<'_>],
        results: &mut [HostResult<'_>],
    ) -> Result<()> {
        let types = operands.iter().map(|o| o.ty).chain(results.iter().map(|r| r.ty));
        let site = self.find(call, operands.len(), types);
        let site = site.ok_or_else(|| Error::invalid("the call is not one of the program's"))?;
        let mut data: Vec<_> = operands.iter().map(|o| o.data.as_ptr().cast_mut()).collect();
        for (index, result) in results.iter_mut().enumerate() {
            let alias = site.aliases.iter().find(|(result, _)| *result == index);
            if let Some(&(_, operand)) = alias {
                result.data.copy_from_slice(operands[operand].data);
                data[operand] = result.data.as_mut_ptr();
            }
            data.push(result.data.as_mut_ptr());
        }
        let context = Context::new(&site.instance, Some(run));
        (XLA_FFI_ExecutionStage_PREPARE..=XLA_FFI_ExecutionStage_EXECUTE)
            .try_for_each(|stage| site.invoke(stage, &context, &data))
    }
}

impl CallSite {
    /// `data` holds an address for each of the types.
    fn invoke(
        &self,
        stage: XLA_FFI_ExecutionStage,
        context: &Context,
        data: &[*mut u8],
    ) -> Result<()> {
        let Some(handler) = self.stages[stage as usize] else { return Ok(()) };
        const { assert!(size_of::<usize>() == size_of::<i64>()) };
        let buffers = self.types.iter().zip(data).map(|(ty, data)| XLA_FFI_Buffer {
            struct_size: size_of::<XLA_FFI_Buffer>(),
            extension_start: ptr::null_mut(),
            dtype: element::to_ffi(ty.element),
            data: data.cast(),
            rank: ty.rank() as i64,
            dims: ty.shape.as_ptr().cast_mut().cast(),
        });
        let mut buffers: Vec<_> = buffers.collect();
        let mut pointers: Vec<_> = buffers.iter_mut().map(|b| ptr::from_mut(b).cast()).collect();
        let (operands, results) = pointers.split_at_mut(self.operand_count);
        const { assert!(XLA_FFI_ArgType_BUFFER == XLA_FFI_RetType_BUFFER) };
        let mut kinds = vec![XLA_FFI_ArgType_BUFFER; self.types.len()];
        let types = kinds.as_mut_ptr();
        let mut frame = XLA_FFI_CallFrame {
            struct_size: XLA_FFI_CallFrame_STRUCT_SIZE as usize,
            extension_start: ptr::null_mut(),
            api: services::api(),
            ctx: ptr::from_ref(context).cast_mut().cast(),
            stage,
            args: XLA_FFI_Args {
                struct_size: size_of::<XLA_FFI_Args>(),
                extension_start: ptr::null_mut(),
                size: operands.len() as i64,
                types,
                args: operands.as_mut_ptr(),
            },
            rets: XLA_FFI_Rets {
                struct_size: size_of::<XLA_FFI_Rets>(),
                extension_start: ptr::null_mut(),
                size: results.len() as i64,
                types,
                rets: results.as_mut_ptr(),
            },
            attrs: self.attributes.export(),
            future: ptr::null_mut(),
        };
        // SAFETY: whoever registered the handler vouches for it. The frame's data outlives the
        // call and its future, and both outcomes were made by the frame's API.
        unsafe {
            services::take_error(handler(&mut frame))?;
            services::wait(frame.future)
        }
    }
}
