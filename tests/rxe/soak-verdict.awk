# Judge the soak's lines of COUNT PHASE KIND OUTCOME. The server of the unsteady clients is killed at
# random, so they may fail. The others may fail only on the lossy link, and rarely.
# There a steady client's benchmark is mostly killed before its end, so it need only not fail.
function demand(holds, complaint) {if (!holds) {print "soak: " complaint; status = 1}}

{count[$2, $3, $4] += $1; runs[$2, $3] += $1}
$4 == "wrong" {demand(0, $3 " clients got wrong answers")}

END {
    split("ours classic steady", kinds)
    for (i in kinds) {
        kind = kinds[i]
        demand(count["before", kind, "right"] == 2, kind " clients did not succeed before the loss")
        demand(count["after", kind, "right"] == 1, kind " clients did not succeed after the loss")
        good = count["lossy", kind, "right"] + (kind == "steady" ? count["lossy", kind, "killed"] : 0)
        demand(good > 10 * count["lossy", kind, "failed"],
               kind " clients did not succeed ten times as often as they failed")
    }
    demand(runs["lossy", "unsteady"] > 0, "no client tried the restarting server")
    exit status
}
