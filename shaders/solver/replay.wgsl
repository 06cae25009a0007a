// The instructions with which derivatives go over the logged steps, whose sizes are constants to them.
#if replays

fn logged(control: Control, entry: u32) -> vec4<u32> {
    return journal[control.job % params.logs * (params.round_steps + 1u) + entry];
}

fn at_step(before: Control, entry: u32) -> Control {
    var control = before;
    let taken = logged(control, 1u + entry);
    control.output = taken.x;
    control.tick = taken.y;
    control.variant = taken.w;
    control.taken++;
    return with_ticks(control, taken.z);
}

// These two go to their operand when the round has no more steps.
fn next_step(before: Control) -> Control {
    if before.entry == logged(before, 0u).x {
        return jumped(before, true);
    }
    var control = at_step(before, before.entry);
    control.entry++;
    return control;
}

fn previous_step(before: Control) -> Control {
    if before.entry == 0u {
        return jumped(before, true);
    }
    var control = at_step(before, before.entry - 1u);
    control.entry--;
    return control;
}

// Goes to its operand and to the end of the round, unless the trail must be laid again.
fn jump_unless_relaying(before: Control) -> Control {
    let steps = logged(before, 0u).x;
    let skips = params.relays == 0u || steps == 0u;
    var control = jumped(before, skips);
    control.entry = select(0u, steps, skips);
    return control;
}

fn jump_unless_starting(control: Control) -> Control { return jumped(control, control.tick > 0u); }
fn jump_unless_first(control: Control) -> Control { return jumped(control, control.output > 0u); }
#endif
