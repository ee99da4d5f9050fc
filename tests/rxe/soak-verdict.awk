# Judge the soak's lines of COUNT PHASE KIND OUTCOME. The server of the unsteady clients is killed at
# random, so they may fail. The others may fail only on the lossy link, and rarely.
function demand(holds, complaint) {if (!holds) {print "soak: " complaint; status = 1}}

{count[$2, $3, $4] += $1}
$4 == "wrong" {demand(0, $3 " clients got wrong answers")}

END {
    split("ours classic steady", kinds)
    for (i in kinds) {
        kind = kinds[i]
        demand(count["before", kind, "right"] == 2, kind " clients did not succeed before the loss")
        demand(count["after", kind, "right"] == 1, kind " clients did not succeed after the loss")
        demand(count["lossy", kind, "right"] > 10 * count["lossy", kind, "failed"],
               kind " clients did not succeed ten times as often as they failed")
    }
    demand(count["lossy", "unsteady", "right"] > 0, "no client of the restarting server succeeded")
    exit status
}
