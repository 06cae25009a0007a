// A Fourier transform of `radix` complex numbers in registers, from v0_0, v0_1, ... to variables that
// are numbered by the count of `stages`. Each stage is a Stockham pass: a factor, and the product of
// those before. `turns` are the roots of unity of the radix.
//
// With an `outer` factor it is a transform of [outer, radix / outer], whose results come transposed.
#macro butterfly(radix, stages, turns, outer=1)
#for factor, done in stages
#set source = "v" ~ loop.index0 ~ "_"
#set result = "v" ~ loop.index ~ "_"
#set apart = radix // factor
#for r in range(radix)
    var {{ result }}{{ r }}: vec2<real>;
#endfor
#for j in range(apart)
#set to = j // done * done * factor + j % done
    {
#for r in range(factor)
#set power = r * (j % done) * apart // done if done < outer else r * (j % done // outer) * apart * outer // done
#if power == 0
        let a{{ r }} = {{ source }}{{ j + r * apart }};
#else
        let a{{ r }} = times(vec2<real>({{ turns[power] | join(", ") }}), {{ source }}{{ j + r * apart }});
#endif
#endfor
#if factor == 2
        {{ result }}{{ to }} = a0 + a1;
        {{ result }}{{ to + done }} = a0 - a1;
#elif factor == 4
        {{ result }}{{ to }} = (a0 + a2) + (a1 + a3);
        {{ result }}{{ to + done }} = (a0 - a2) - times_i(a1 - a3);
        {{ result }}{{ to + 2 * done }} = (a0 + a2) - (a1 + a3);
        {{ result }}{{ to + 3 * done }} = (a0 - a2) + times_i(a1 - a3);
#else
        // Opposite frequencies of an odd factor share their cosine part and their sine part.
#set half = range(1, factor // 2 + 1)
        {{ result }}{{ to }} = a0{% for r in half %} + (a{{ r }} + a{{ factor - r }}){% endfor %};
#for q in half
        var even{{ q }} = a0;
        var odd{{ q }} = vec2<real>();
#for r in half
#set turn = turns[r * q % factor * apart]
        even{{ q }} += {{ turn[0] }} * (a{{ r }} + a{{ factor - r }});
        odd{{ q }} += {{ turn[1] }} * (a{{ r }} - a{{ factor - r }});
#endfor
        {{ result }}{{ to + q * done }} = even{{ q }} + times_i(odd{{ q }});
        {{ result }}{{ to + (factor - q) * done }} = even{{ q }} - times_i(odd{{ q }});
#endfor
#endif
    }
#endfor
#endfor
#endmacro
