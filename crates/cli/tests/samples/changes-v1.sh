# shellcheck shell=bash
# Version 1 of a live run's held changes, of a staged run that is partly applied, and of a project's notes.
git init -q --template=
git init -q --template= made
echo staged > a
echo S=1 > .env
git add .env

key() { printf '%b' "$1" | sha256sum | cut -c-64; }
put() { mkdir -p "$(dirname "$1")" && cat > "$1"; }
mkdir -p ~/.local/state/caisson && cd ~/.local/state/caisson || exit
put "projects/v1/$(key ~/project)/made/$(key ~/'project/made/.git\0')" < /dev/null
put "projects/v1/$(key ~/project)/hidden/$(key ~/'project/.env\0')" < /dev/null

scope='"scope":{"project":"/home/tester/project","outside_git":null,"home":"/home/tester","state":"/home/tester/.local/state/caisson","hooks_path":"","hide":[],"protect":[{"start":"/home/tester/project/100%25","rest":"**"}],"reveal":[],"unprotect":[]},"git_dirs":["/home/tester/project/.git"],"named":[["/home/tester/project/hooks","git runs it as a hook, by core.hooksPath"]],"configs":["/home/tester/project/.git/config"]'

run=runs/1maptvzbk8drft
put $run/events.jsonl <<'END'
{"version":1,"time":1798210190713,"event":"started","name":"live","project":"/home/tester/project","command":["bash"]}
{"version":1,"time":1798210190723,"event":"held","path":".mcp.json","reason":"an agent takes hooks, permissions or MCP servers from it","command":"caisson apply 1maptvzbk8drft --include .mcp.json"}
END
put $run/changes/manifest.json <<END
{"version":1,"is_staged":false,"began":[1798210190,708621006],$scope,"snapshots":[]}
END
put $run/changes/held.jsonl <<'END'
{"path":"/home/tester/project/.mcp.json","change":"entry","before":null,"source":"held/1","is_disturbed":false,"why":"an agent takes hooks, permissions or MCP servers from it"}
END
put $run/changes/held/1 <<< held
put $run/changes/closed.jsonl < /dev/null

run=runs/1maptvzck1hrxa
before='{"kind":"file","mode":420,"size":7,"inode":779041,"modified":[1798210190,688952694],"changed":[1798210190,688952694],"digest":"9160d4be34c8695bd172a76c7c7966587ea5a4d991ad22c87b2b91af54aa9ebb"}'
put $run/events.jsonl <<'END'
{"version":1,"time":1798210190749,"event":"started","name":"staged","project":"/home/tester/project","command":["bash"]}
END
put $run/changes/manifest.json <<END
{"version":1,"is_staged":true,"began":[1798210190,751371577],$scope,"snapshots":[{"work_tree":"/home/tester/project","repository":{"git_dir":"/home/tester/project/.git","common":"/home/tester/project/.git","id_length":20},"refs":{"loose":{"HEAD":"ref: refs/heads/main","refs/heads/main":"fc0c94369854b1c1433662a98a728c39fad4ce51"},"packed":""},"index":"6cfcc727cb918c048d28ae2248f50753942f249c7dd6019a3979ea4b13c87f54"}]}
END
put $run/changes/closed.jsonl <<END
{"path":"/home/tester/project/.envrc","change":"entry","before":null,"source":"stage-0/upper/.envrc","is_disturbed":false,"why":null}
{"path":"/home/tester/project/a","change":"entry","before":$before,"source":"stage-0/upper/a","is_disturbed":false,"why":null}
{"path":"/home/tester/project/.git/config","change":"setting","key":"user.name","before":[],"after":["Run"]}
END
put $run/changes/apply-0/applied.json <<END
{"version":1,"records":[1],"steps":[{"path":"/home/tester/project/a","old":{"print":$before,"source":"apply-0/old-0"},"new":{"print":{"kind":"file","mode":420,"size":7,"inode":779183,"modified":[1798210190,759040653],"changed":[1798210190,759040653],"digest":null},"source":"stage-0/upper/a"},"nature":"plain","is_protected":false,"owner":[1234,1234]}]}
END
put $run/changes/apply-0/old-0 <<< before
put $run/changes/stage-0/upper/a <<< staged
put $run/changes/stage-0/upper/.envrc <<< staged
