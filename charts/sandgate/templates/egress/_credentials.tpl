{{/*
All that the broker adds a key for, with verification's canaries, as YAML:
{credentials: {name: settings}, llm: {…}, mcp: {…}}. The settings' names are spelt as the broker's are.
*/}}
{{- define "sandgate.grantable" -}}
{{- $host := include "sandgate.canaryHost" . }}
{{- $canaries := dict
  "llm" (dict
    "preset" "openai"
    "upstream" (printf "http://%s:8080/v1" $host)
    "allowPlainHttp" true
    "keySecret" (dict "name" (include "sandgate.canary" .) "key" "key"))
  "credentials" (dict
    "hosts" (list (printf "%s:8443" $host))
    "allow" (list "GET /open/**" "POST /open/notes/*")
    "perUser" true
    "caFile" "/keys/canary.crt") }}
{{- $all := dict }}
{{- range $kind := list "credentials" "llm" "mcp" }}
  {{- $named := deepCopy (get $.Values.egress $kind | default dict) }}
  {{- with get $canaries $kind }}{{ $_ := set $named "sandgate-canary" (set . "grantByDefault" false) }}{{ end }}
  {{- range $name, $settings := $named }}
    {{- include "sandgate.respell" (list $settings (printf "egress.%s.%s" $kind $name)) }}
  {{- end }}
  {{- $_ := set $all $kind $named }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* Turns perUser into per_user, in place and at any depth. Takes (list settings path). */}}
{{- define "sandgate.respell" -}}
{{- $settings := first . }}
{{- $path := last . }}
{{- range $name := keys $settings }}
  {{- $value := get $settings $name }}
  {{- $spelling := regexReplaceAll "([A-Z])" $name "_${1}" | lower }}
  {{- if kindIs "map" $value }}{{ include "sandgate.respell" (list $value (printf "%s.%s" $path $name)) }}{{ end }}
  {{- if ne $name $spelling }}
    {{- if hasKey $settings $spelling }}{{ fail (printf "%s: set only one of %s and %s" $path $name $spelling) }}{{ end }}
    {{- $_ := set (unset $settings $name) $spelling $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
The same as the broker reads it, and what must be mounted for that, as YAML:
{settings: {kind: {name: …}}, sources: [those of the volume at /keys], userKeySecrets: [name]}.
*/}}
{{- define "sandgate.egress.keyed" -}}
{{- $all := include "sandgate.grantable" . | fromYaml }}
{{- $sources := list }}
{{- $userKeySecrets := list }}
{{- range $kind, $named := $all }}
  {{- range $name, $settings := $named }}
    {{- $_ := unset $settings "grant_by_default" }}
    {{- range $file := list
      (dict "in" $settings "value" "key_secret" "setting" "key_file" "source" "secret" "name" "key")
      (dict "in" $settings "value" "ca_config_map" "setting" "ca_file" "source" "configMap" "name" "ca.crt")
      (dict "in" ($settings.oauth2 | default dict) "value" "client_secret" "setting" "client_secret_file" "source" "secret" "name" "client-secret") }}
      {{- with get $file.in $file.value }}
        {{- $path := printf "%s/%s/%s" $kind $name $file.name }}
        {{- $_ := set (unset $file.in $file.value) $file.setting (print "/keys/" $path) }}
        {{- if and (eq $file.name "key") (contains "{user}" .key) }}
          {{- /* Mounted whole, so that a new user needs no upgrade. */}}
          {{- $userKeySecrets = append $userKeySecrets .name }}
          {{- $_ := set $settings "key_file" (printf "/user-keys/%s/%s" .name .key) }}
        {{- else }}
          {{- $sources = append $sources (dict $file.source (dict "name" .name "items" (list (dict "key" .key "path" $path)))) }}
        {{- end }}
        {{- if not (regexMatch "^[-._a-zA-Z0-9]+$" (ternary (replace "{user}" "a" .key) .key (eq $file.name "key"))) }}
          {{- fail (printf "egress.%s.%s: %q cannot be a key of a Secret or a ConfigMap" $kind $name .key) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "settings" $all "sources" $sources "userKeySecrets" (uniq $userKeySecrets) | toYaml }}
{{- end }}
