## template: jinja
{% set words = ["SECRET", v1.local_hostname.split(".")[0]] %}
{% macro say(word) %}echo {{ word | upper }}{% endmacro %}
#cloud-config
runcmd:
{% for word in words * 2 if word is defined %}
- {{ say(word ~ loop.index) }} {{ region | default("SECRET") }}
{% endfor %}
- {% raw %}echo ${#SECRET}{% endraw %}
