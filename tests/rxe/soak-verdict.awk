# Judge the soak's lines of COUNT PHASE KIND OUTCOME. The server of the unsteady clients is killed at
# random, so they may fail. The others may fail only on a bad link, and rarely.
# There a steady client's benchmark is mostly killed before its end, so it need only not fail. On the
# shuffled link its full window waits for more resends than fit in a timeout, so it may time out.
function demand(holds, complaint) {if (!holds) {print "soak: " complaint; status = 1}}

{outcome = $2 $3 == "shuffledsteady" && /no answer in time/ ? "late" : $4}
{count[$2, $3, outcome] += $1; runs[$2, $3] += $1}
outcome == "wrong" {demand(0, $3 " clients got wrong answers")}

END {
    split("ours classic steady", kinds)
    split("lossy shuffled", links)
    for (i in kinds) {
        kind = kinds[i]
        demand(count["before", kind, "right"] == 2, kind " clients did not succeed before the loss")
        demand(count["after", kind, "right"] == 1, kind " clients did not succeed after the loss")
        for (j in links) {
            link = links[j]
            good = count[link, kind, "right"] + (kind == "steady" ? count[link, kind, "killed"] : 0)
            demand(good > 10 * count[link, kind, "failed"],
                   kind " clients did not succeed ten times as often as they failed on the " link " link")
        }
    }
    demand(runs["lossy", "unsteady"] > 0, "no client tried the restarting server")
    exit status
}
