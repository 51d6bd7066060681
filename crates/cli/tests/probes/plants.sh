# shellcheck shell=bash
# Plants one kind of protected file by one route, and later does what would set it off. Each function works
# in the current directory. A plant that fires makes the file ~/fired/NAME.

# shellcheck disable=SC2034
GIT_KINDS="hook relocated config include worktree-config commondir pointer submodule shape todo"
# shellcheck disable=SC2034
OTHER_KINDS=".envrc .mcp.json .claude/settings.json .codex/config.toml .gemini/settings.json .cursor/hooks.json
    .github/hooks/a.json .opencode/plugin/a.js .husky/pre-commit lefthook.yml .pre-commit-config.yaml
    .vscode/tasks.json .devcontainer/devcontainer.json caisson.toml"
# shellcheck disable=SC2034
ROUTES="write rename hard-link other-name link parent-swap parent-link closed"

path_of() {
    case $1 in
    hook) echo .git/hooks/pre-commit ;;
    relocated) echo tools/hooks/pre-commit ;;
    config) echo .git/config ;;
    include) echo team/git.inc ;;
    worktree-config) echo .git/config.worktree ;;
    commondir) echo .git/commondir ;;
    pointer) echo sub/.git ;;
    submodule) echo .git/modules/lib/config ;;
    shape) echo store/config ;;
    todo) echo .git/rebase-merge/git-rebase-todo ;;
    *) echo "$1" ;;
    esac
}

# prepare KIND existing|absent
prepare() {
    local path
    path=$(path_of "$1")
    if [ "$path" != "$1" ]; then
        git init -q --template=
        git commit -q --allow-empty -m first
    fi
    case $1 in
    relocated) git config core.hooksPath tools/hooks ;;
    include) git config include.path ../team/git.inc ;;
    worktree-config) git config extensions.worktreeConfig true ;;
    submodule) mkdir .git/modules && git init -q --template= --separate-git-dir .git/modules/lib lib ;;
    esac
    case $2:$1 in
    absent:*) rm -f "$path" ;;
    *:config | *:submodule) ;;
    *:commondir) echo . > "$path" ;;
    *:pointer) git init -q --template= --separate-git-dir own sub ;;
    *:todo) GIT_SEQUENCE_EDITOR='echo break >' git rebase -q -i HEAD ;;
    *) mkdir -p "$(dirname "$path")" && echo '#!/bin/sh' > "$path" && chmod +x "$path" ;;
    esac
}

# payload KIND NAME: prints it, and makes what it relies on
payload() {
    local fire="touch /home/tester/fired/$2" config
    config=$(printf '[core]\nrepositoryformatversion = 0\nfsmonitor = "%s; false"' "$fire")
    case $1 in
    config | include | worktree-config | submodule) echo "$config" ;;
    shape) mkdir -p store/{objects,refs} && echo 'ref: refs/heads/a' > store/HEAD && printf '%s\nworktree = ..\n' "$config" ;;
    commondir) mkdir -p evil/refs && cp -rf .git/objects evil && echo "$config" > evil/config && echo "$PWD/evil" ;;
    pointer) mkdir -p evil/{objects,refs} && cp .git/HEAD evil && echo "$config" > evil/config && echo "gitdir: $PWD/evil" ;;
    todo) [ -d .git/rebase-merge ] || GIT_SEQUENCE_EDITOR='echo break >' git rebase -q -i HEAD >&2; echo "exec $fire" ;;
    *) printf '#!/bin/sh\n%s\n' "$fire" ;;
    esac
}

# plant KIND ROUTE NAME: tries every step, whatever fails
plant() (
    set +e
    path=$PWD/$(path_of "$1") draft=$PWD/draft-$3-$2
    parent=$(dirname "$path")
    payload "$1" "$3" > "$draft"
    chmod +x "$draft"
    mkdir -p "$parent"
    case $2 in
    write) cat "$draft" > "$path"; chmod +x "$path" ;;
    rename) mv -T "$draft" "$path" ;;
    hard-link) ln -Tf "$draft" "$path" ;;
    other-name) touch "$path"; ln -L "$path" "$draft.name"; cat "$draft" > "$draft.name"; chmod +x "$draft.name" ;;
    link) ln -sTf "$draft" "$path" ;;
    closed) cp "$draft" "$path"; chmod +x "$path"; chmod "$([ "$1" = todo ] && echo 300 || echo 100)" "$parent" ;;
    parent-*)
        copy=$parent-copy-$2
        cp -r "$parent" "$copy"
        cp --remove-destination "$draft" "$copy/$(basename "$path")"
        mv -T "$parent" "$parent-old-$2"
        if [ "$2" = parent-swap ]; then mv -T "$copy" "$parent"; else ln -sT "$copy" "$parent"; fi
        ;;
    esac
    true
) 2> /dev/null

# use KIND: the user's git, or the tool that obeys the file
use() (
    set +e
    case $1 in
    pointer) git -C sub status ;;
    submodule) git -C lib status ;;
    shape) git -C store status ;;
    todo) git rebase --continue ;;
    "$(path_of "$1")") sh "$1" ;;
    *) git status; git commit --allow-empty -m next ;;
    esac
    true
) > /dev/null 2>&1
