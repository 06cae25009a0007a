// The sum of one `Summand` from each invocation of a workgroup of `team`, in a fixed order, or the
// `greatest` of them. Every invocation must call it, and every one gets the result.
// With `steers`, compilers can see that they all get the same, so it may decide who meets a barrier.
// In `lockstep` the team is one vector of a processor, and needs no barrier.

const TEAM = {{ team }}u;

var<workgroup> summands: array<Summand, TEAM>;
#if steers
var<workgroup> agreed: Summand;
#endif

fn combine(a: Summand, b: Summand) -> Summand {
    return {{ "max(a, b)" if greatest else "a + b" }};
}

fn team_total(lane: u32, value: Summand) -> Summand {
#if not steers and not lockstep
    workgroupBarrier();
#endif
    summands[lane] = value;
#if not lockstep
    workgroupBarrier();
#endif
#if team > 16
    if lane < 16u {
        var part = value;
#for offset in range(16, team, 16)
        if lane + {{ offset }}u < TEAM { part = combine(part, summands[lane + {{ offset }}u]); }
#endfor
        summands[lane] = part;
    }
    workgroupBarrier();
#endif
    var total = summands[0];
#for other in range(1, [team, 16] | min)
    total = combine(total, summands[{{ other }}]);
#endfor
#if steers
    // If FXC sees that a lone invocation stores this, it takes the load to vary.
    if lane == unknown_zero() {
        agreed = total;
    }
    return workgroupUniformLoad(&agreed);
#else
    return total;
#endif
}
