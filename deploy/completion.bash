# shellcheck shell=bash
# Completion for millrace. The commands and flags come from its --help.

_millrace() {
    local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]}
    local word previous='' words=() place=() offers=''

    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        # Bash makes a word of the equals sign.
        [ "$previous$word" != --fast-path= ] || { previous+=$word && continue; }
        case $previous in
        -c | --config | --socket) place+=("$previous" "$word") && word='' ;;
        -l | -b | --listen | --backend | --status | --timeout) word='' ;;
        --fast-path=) word='' ;;
        *) [[ $word == -* ]] || words+=("$word") ;;
        esac
        previous=$word
    done

    case "$previous|$current|${words[*]}" in
    -[clb]\|* | --config\|* | --socket\|* | --listen\|* | --backend\|* | --status\|* | --timeout\|*) ;;
    --fast-path\|=\|*) offers=auto current='' ;;
    --fast-path=\|*) offers=auto ;;
    *\|-*\|*) offers=$("$program" --help | sed -n 's/^ *\(-., \)\?\(--[a-z-]*\).*/\2/p') ;;
    *\|) offers=$("$program" --help | sed -n 's/^  millrace \([a-z][a-z]*\).*/\1/p') ;;
    *\|ctl) offers=$("$program" --help | sed -n '/of ctl:/,/^$/s/^  \([a-z][a-z]*\).*/\1/p') ;;
    *\|"ctl backend" | *\|"ctl kill")
        # Only names that are safe for compgen to expand.
        offers=$("$program" ctl backend "${place[@]}" 2>/dev/null |
            sed -n '4,$s|^  \([-[:alnum:]_.]*\)  *\([-[:alnum:]_.:/#]*\) .*|\1/\2|p')
        ;;
    *\|"ctl backend "*) offers='drain disable enable weight' ;;
    *\|"ctl sessions"*) offers='listener= pool= backend= client= sni= state= fast_path= worker= outgoing_port= sort= limit=' ;;
    *\|"ctl clients"*) offers='sort= limit= client=' ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$current")
}

complete -o default -F _millrace millrace
