# Turns the rounds of bench/measure.sh into tables, and into a chart in the file that `chart` names.

# With fewer, even the least and the greatest do not hold the median with 95% confidence.
BEGIN {FEWEST_ROUNDS = 6}

$1 == "machine" || $1 == "took" {next}
$1 == "calls" {calls = sprintf("While spinning, %d sums took %d writes (the post of rxe), %d checks for events in under %d ms, and %d other system calls, both ends together.", $2, $3, $4, $6, $5); next}
$1 == "failed" {kind = $2; $1 = $2 = ""; failures[kind]++; reason[kind] = $0; next}
$3 + 0 > 0 {
    time[$1, $2] = $3; rounds[$1]
    if ($4) tail[$1, $2] = $4
    if ($2 ~ /_rate$/ && (!(($1, "best_rate") in time) || $3 < time[$1, "best_rate"])) time[$1, "best_rate"] = $3
}

# The median of table[round, a] / table[round, b], or of table[round, a] alone. Sets `n`, and `low`
# and `high` to the order statistics that hold the true median with at least 95% confidence.
function median(table, a, b,    round, v, i, x, k, term, below) {
    n = 0
    for (round in rounds) {
        if (!((round, a) in table) || b && !((round, b) in table)) continue
        x = table[round, a] / (b ? table[round, b] : 1)
        for (i = ++n; i > 1 && v[i - 1] > x; i--) v[i] = v[i - 1]
        v[i] = x
    }
    if (!n) return 0
    for (below = term = 0.5 ^ n; below + (term *= (n - k) / (k + 1)) <= 0.025; k++) below += term
    low = v[k + 1]; high = v[n - k]
    return (v[int((n + 1) / 2)] + v[int(n / 2) + 1]) / 2
}

# The ratio of a's time to b's. `sense` is how it should compare with `target`.
function row(work, options, beside, a, b, meaning, sense, target,    ratio, verdict) {
    if (!(ratio = median(time, a, b))) {printf "| %s | %s | %s | did not run | | | |\n", work, options, beside; return}
    if (n < FEWEST_ROUNDS) verdict = "too few rounds"
    else if (low <= target && target <= high) verdict = "tie"
    else if (sense == "") verdict = ratio > 1 ? "ahead" : "behind"
    else verdict = (sense == "at most") == (ratio < target) ? "met" : "missed"
    printf "| %s | %s | %s | %.2f %s | %.2f to %.2f (%d) | %s | %s |\n", work, options, beside, ratio, meaning, low, high, n, sense == "" ? "none" : sense " " target, verdict
}

function latency(name, kind, beside,    p99) {
    p99 = median(tail, kind)
    p99 = p99 ? sprintf("%.1f", p99) : "not reported"
    if (!(bar[++bars] = median(time, kind))) return bars--
    printf "| %s | %.1f | %s |\n", name, bar[bars], p99
    label[bars] = name; bar[bars] = beside ? median(time, kind, beside) : 1
    if (bar[bars] > longest) longest = bar[bars]
}

END {
    spinning = "`spin_us` always"; large = spinning ", `message_size` 64 KiB"
    print "\n| Work | Options | Beside | Ratio | 95% interval (rounds) | Target | Verdict |\n|---|---|---|---|---|---|---|"
    row("one sum", spinning, "plain verbs, spinning", "ours", "plain", "of its time", "at most", 1.1)
    row("one sum", "the defaults", "plain verbs, spinning", "defaults", "plain", "of its time", "at most", 1.2)
    row("one sum", spinning, "the original's sequence in plain verbs", "original", "ours", "times as fast", "at least", 1.5)
    row("one sum", spinning, "libfabric, `fi_pingpong`", "libfabric", "ours_beside", "times as fast", "above", 1)
    row("one sum", spinning, "rsocket, `rstream`", "rsocket", "ours_beside", "times as fast", "above", 1)
    row("one sum", spinning, "UCX, `am_lat`", "ucx", "ours_beside", "times as fast", "above", 1)
    row("one sum", spinning, "TCP, `rstream -T s`", "tcp", "ours_beside", "times as fast", "", 1)
    row("plain verbs", "spinning", "libfabric, `fi_pingpong`", "libfabric", "plain_beside", "times as fast", "", 1)
    row("plain verbs", "spinning", "rsocket, `rstream`", "rsocket", "plain_beside", "times as fast", "", 1)
    row("plain verbs", "spinning", "UCX, `am_lat`", "ucx", "plain_beside", "times as fast", "", 1)
    row("`sumrdma_submit` sums", spinning, "the best 8-byte rate of perftest, UCX and rsocket", "best_rate", "submit_beside", "times the rate", "at least", 20)
    row("`sumrdma_add_many` sums", spinning, "the same", "best_rate", "add_many_beside", "times the rate", "at least", 20)
    row("64 KiB calls, copied", large, "`ib_write_bw`", "perftest_large", "large_beside", "of its bandwidth", "at least", 0.9)
    row("64 KiB calls, in place", large ", `in_place`", "`ib_write_bw`", "perftest_large", "in_place_beside", "of its bandwidth", "at least", 0.97)
    row("connect, sum, exit", "those of `sumrdma-client` and `sumrdma-server`", "the classic plain-verbs pair", "process", "classic_process", "of its time", "at most", 1)
    row("one sum among 639 idle clients", spinning ", `clients` 640", "no other client", "crowd", "ours", "of its time", "at most", 1.2)
    row("one sum, both ends on one CPU", "the defaults", "`spin_us` never", "one_cpu", "one_cpu_no_spin", "of its time", "at most", 1.5)

    print "\n| Round trip | Mean, µs | 99th percentile, µs |\n|---|---|---|"
    latency("sumrdma, spinning", "ours")
    latency("sumrdma, the defaults", "defaults", "ours")
    latency("plain verbs", "plain", "ours")
    latency("the original's sequence", "original", "ours")
    latency("libfabric", "libfabric", "ours_beside")
    latency("UCX", "ucx", "ours_beside")
    latency("rsocket", "rsocket", "ours_beside")
    latency("TCP", "tcp", "ours_beside")

    print "\n| Stream | A second |\n|---|---|"
    count = split("submit_beside,`sumrdma_submit` sums,add_many_beside,`sumrdma_add_many` sums,perftest_rate,perftest (8 bytes),ucx_rate,UCX (8 bytes),rsocket_rate,rsocket (8 bytes),large_beside,64 KiB calls (copied),in_place_beside,64 KiB calls (in place),perftest_large,perftest (64 KiB)", streams, ",")
    for (i = 1; i < count; i += 2) if (each = median(time, streams[i])) printf "| %s | %d |\n", streams[i + 1], 1e6 / each
    print "\n" calls
    for (kind in failures) printf "\n%s did not run in %d rounds:%s\n", kind, failures[kind], reason[kind]

    printf "<svg xmlns='http://www.w3.org/2000/svg' width='620' height='%d' font-family='sans-serif' font-size='13'>\n", 46 + 26 * bars >chart
    print "<rect width='100%' height='100%' fill='white'/>\n<text x='10' y='22' font-weight='bold'>One round trip on Soft-RoCE, relative to sumrdma (shorter is better)</text>" >chart
    for (i = 1; i <= bars; i++) {
        width = 380 * bar[i] / longest
        printf "<text x='170' y='%d' text-anchor='end'>%s</text><rect x='180' y='%d' width='%d' height='18' fill='%s'/><text x='%d' y='%d'>%.2f</text>\n",
            26 + 26 * i, label[i], 12 + 26 * i, width, label[i] ~ /^sumrdma/ ? "#1f6feb" : "#9aa4af", 186 + width, 26 + 26 * i, bar[i] >chart
    }
    print "</svg>" >chart
}
