/*
 * The kernel maps a program in pieces of 64 KiB or more, around each page that is used. So the code that an idle
 * agent never runs stands apart, where it does not count as resident. A wrong entry costs only memory.
 */
SECTIONS {
  .text.not_the_agents : {
    *(.text.*hostgate6server* .text.*hostgate..server* .text.*hostgate5store* .text.*hostgate..store*)
    *(.text.*hostgate3k8s5cache* .text.*hostgate3k8s5index* .text.*hostgate3k8s5queue* .text.*hostgate3k8s5watch*)
    *(.text.*kube_runtime* .text.*axum* .text.*prometheus_client* .text.*json_patch*)
    *(.text.*jsonpath_rust* .text.*4pest* .text.*regex_* .text.*aho_corasick*)
    *(.text.*clap_complete* .text.*indicatif* .text.*annotate_snippets* .text.*gimli*)
    *(.text.*6rustls6server* .text.*rustls..server* .text.*hyper_util6server* .text.*hyper_util..server*)
    *(.text.*clap_builder6output* .text.*encoding_rs* .text.*rcgen* .text.*tpm2_protocol* .text.*miniz_oxide*)
    *(.text.*core5slice4sort*)
    *(.text.*cloud_config* .text.*minijinja* .text.*toml_* .text.*ureq*)
    *(.text.*hostgate3cli* .text.*hostgate..cli*)
  }
} INSERT AFTER .text;
