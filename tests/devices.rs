//! Choosing a device, sharing a machine, and not trusting either.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fieldwright::data::Claim;
use fieldwright::gpu::{Card, Options, Shader, Target, adapters};
use fieldwright::{DType, Gpu, Tape, Tensor};
use itertools::Itertools;
use serde_json::json;

use crate::common::{Folder, assert_refused, gpu, message};

fn open(adapter: &str) -> anyhow::Result<Gpu> {
    Gpu::open(Options { adapter: Some(adapter.to_owned()), ..Default::default() })
}

#[test]
fn an_adapter_is_chosen_by_its_index_or_its_name() {
    let all = adapters().unwrap();
    for (index, listed) in all.iter().enumerate() {
        assert_eq!(open(&index.to_string()).unwrap().summary().to_string(), listed.to_string());
        assert_eq!(open(&listed.name.to_uppercase()).unwrap().summary().name, listed.name);
    }
    assert!(message(open(&all.len().to_string())).contains("the last index is"));
}

#[test]
fn only_the_cards_that_a_scheduler_names_are_granted() {
    let card = |vendor, backend: &str, address: &str, uuid: &str| Card {
        vendor,
        backend: backend.into(),
        address: format!("0000:{address}:00.0"),
        uuid: Some(uuid.into()),
    };
    // Not in the order of their addresses.
    let cards = [
        card(0x10de, "vulkan", "c1", "cccc0000"),
        card(0x10de, "vulkan", "0a", "aaaa1111"),
        card(0x10de, "vulkan", "41", "bbbb2222"),
        card(0x10de, "dx12", "0a", ""),
        card(0x1002, "vulkan", "02", ""),
        card(0x1002, "vulkan", "03", ""),
        card(0x8086, "vulkan", "00", ""),
        card(0x10005, "vulkan", "", ""),
    ];
    let withheld = |name: &str, value: &str| {
        let variable = |wanted: &str| (wanted == name).then(|| value.to_owned());
        cards
            .iter()
            .positions(|card| card.withheld_by(&cards, variable) == Some(name))
            .collect_vec()
    };
    assert!(cards.iter().all(|card| card.withheld_by(&cards, |_| None).is_none()));
    for (value, expected) in [
        ("0", vec![0, 2]),
        ("2, 1", vec![1, 3]),
        ("1,-1,0", vec![0, 1, 3]),
        ("", vec![0, 1, 2, 3]),
        ("NoDevFiles", vec![0, 1, 2, 3]),
        ("GPU-BBBB-22", vec![0, 1]),
        ("MIG-1234", vec![0, 1, 2]),
    ] {
        assert_eq!(withheld("CUDA_VISIBLE_DEVICES", value), expected, "{value}");
    }
    assert_eq!(withheld("ROCR_VISIBLE_DEVICES", "1"), [4]);
    assert_eq!(withheld("HIP_VISIBLE_DEVICES", "0"), [5]);
    assert_eq!(withheld("ZE_AFFINITY_MASK", "0.1"), [0; 0]);
    assert_eq!(withheld("ZE_AFFINITY_MASK", "1"), [6]);
}

#[test]
fn launched_processes_may_not_share_an_output() {
    let folder = Folder::new();
    let task = |output: &str| {
        let mut command = folder.command(&format!("generate burgers --samples 1 -o {output}"));
        command.env("SLURM_STEP_NUM_TASKS", "2");
        command
    };
    let sibling = Claim::of(&folder.path("shared.npz")).unwrap().unwrap();
    assert_refused(&mut task("shared.npz"), 1, "another process is writing shared.npz");
    assert!(task("own.npz").output().unwrap().status.success());
    drop(sibling);
    assert!(task("shared.npz").output().unwrap().status.success());
    assert_eq!(folder.names(), ["own.npz", "shared.npz"]);
}

#[test]
fn a_lost_submission_is_an_error_and_never_a_stale_result() {
    let run = |lost_submission| {
        let options =
            Options { imitating: Some(Target::Msl), lost_submission, ..Default::default() };
        let mut x = Tensor::new(&Gpu::open(options)?, &[1], &[0.0]);
        for _ in 0..2 {
            x = (0..150).fold(x, |x, _| x + 1.0);
            x.gpu().wait()?;
        }
        x.item()
    };
    assert_eq!(run(None).unwrap(), 300.0);
    for lost in 1..=7 {
        assert!(message(run(Some(lost))).contains("ended some of its work early"), "{lost}");
    }
}

#[test]
fn submissions_follow_the_measured_speed() {
    let gpu = gpu();
    let assumed = gpu.submission_work();
    let x = Tensor::full(&gpu, &[1024, 1024], DType::F32, 1.0);
    assert_eq!(gpu.submission_work(), assumed);
    assert!(x.matmul(&x).read().unwrap().iter().all(|&sum| sum == 1024.0));
    assert!(gpu.submission_work() != assumed && gpu.submission_work().is_normal());
}

#[test]
fn safe_code_cannot_steer_a_kernel_out_of_its_buffers() {
    let gpu = gpu();
    let [x, neighbour] = [(); 2].map(|()| Tensor::full(&gpu, &[64], DType::F32, 1.0));
    let out = x.full_as(&[64], 0.0);
    let defines = json!({ "dtype": "f32", "wide": false, "across": 64, "down": 1 });
    let lie = gpu.launch(Shader::new("reduce.wgsl", defines)).bind("x", &x).bind("out", &out);
    lie.set("count", 1usize << 20)
        .set("length", 2usize)
        .set("parts", 1usize)
        .set("inner", 1usize << 20)
        .groups(1 << 14);
    assert_eq!(neighbour.read().unwrap(), [1.0; 64]);

    let elsewhere = Tensor::full(&Gpu::new().unwrap(), &[64], DType::F32, 1.0);
    let misuses: [&dyn Fn() -> Tensor; 4] = [
        &|| &x + &elsewhere,
        &|| x.reshape(&[(1 << 58) + 1, 64]),
        &|| Tensor::empty(&gpu, &[(1 << 58) + 1, 64], DType::F32),
        &|| {
            let tape = Tape::new();
            let watched = tape.watch(&x);
            let doubled = &watched * 2.0;
            tape.pull_back(&doubled, Tensor::empty(&gpu, &[64], DType::F64), &[watched]).remove(0)
        },
    ];
    for (number, misuse) in misuses.into_iter().enumerate() {
        assert!(catch_unwind(AssertUnwindSafe(misuse)).is_err(), "{number}");
    }
}
