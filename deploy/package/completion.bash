# Commands, flags and their choices come from --help, so they are always those of the installed program.
_graphkiln() {
  local program=$1 word=$2 previous=$3 command=${COMP_WORDS[1]} choices
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help | sed -n '/^Subcommands:/I,$s/^  \([a-z]\+\) .*/\1/p')"
  elif [[ $word == -* ]]; then
    choices=$("$program" "$command" --help | grep -oP '^ +(-\w, *)?\K--[a-z-]+')
  elif [[ $previous =~ ^--[a-z-]+$ ]]; then
    choices=$("$program" "$command" --help | grep -oP -- "^ +$previous +:?{\K[^}]+" | tr , ' ')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _graphkiln graphkiln
