//! Checks that wgpu finds a GPU, with the same request that burn will make.

use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use wgpu::{Instance, InstanceDescriptor, PowerPreference, RequestAdapterOptions};

pub(super) fn probe() -> Result<String, String> {
    let interface = AutoGraphicsApi::backend();
    let instance = Instance::new(InstanceDescriptor {
        backends: interface.into(),
        ..InstanceDescriptor::new_without_display_handle()
    });
    let wanted =
        RequestAdapterOptions { power_preference: PowerPreference::HighPerformance, ..Default::default() };
    let adapter = futures::executor::block_on(instance.request_adapter(&wanted));
    let missing =
        |_| format!("no GPU has a {interface:?} driver; install one, or change the setting `device` to cpu");
    Ok(format!("{} through {interface:?}", adapter.map_err(missing)?.get_info().name))
}
