use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, sample::Index};

use super::*;
use crate::api::{fixtures::seeded, subject::ObjectKey};

const SEEDS: [&str; 3] = [
    include_str!("../../../../fuzz/seeds/cloud_config/join.yaml"),
    include_str!("../../../../fuzz/seeds/cloud_config/files.yaml"),
    include_str!("../../../../fuzz/seeds/cloud_config/template.yaml"),
];

fn read(data: impl AsRef<[u8]>) -> Result<CloudConfig, Refusal> {
    let variables = Variables {
        host: ObjectKey::new("edge", "box.a"),
        local_ipv4: Some([10, 0, 0, 7].into()),
        kubernetes_version: None,
    };
    parse(data.as_ref(), &variables)
}

fn jinja(body: &str) -> Result<CloudConfig, Refusal> {
    read(format!("## template: jinja\n#cloud-config\n{body}\n"))
}

fn render(template: &str) -> Result<String, Refusal> {
    let mut config = jinja(&format!("write_files:\n- path: /a\n  content: |-\n    {template}"))?;
    Ok(String::from_utf8(config.files.remove(0).content).unwrap())
}

fn file(fields: &str) -> Result<File, Refusal> {
    Ok(read(format!("#cloud-config\nwrite_files:\n- {{path: /a, {fields}}}"))?.files.remove(0))
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Refusal>, words: &str) {
    let message = outcome.err().expect(words).to_string();
    assert!(message.contains(words) && !message.contains("SECRET"), "{message}");
}

#[test]
fn a_join_is_read_whole() {
    let CloudConfig { bootcmd, files, runcmd, .. } = read(SEEDS[0]).unwrap();
    assert_eq!(bootcmd.unwrap(), "#!/bin/sh\necho \"SECRET\"\n");
    assert!(runcmd.unwrap().starts_with("#!/bin/sh\nkubeadm join --config /run/kubeadm/"));
    assert_eq!(files[0].content, b"---\nkind: JoinConfiguration\nname: 'box.a'\ntoken: SECRET\n");
    assert_eq!((files.len(), files[0].mode, files[1].mode), (2, 0o640, 0o644));
}

#[test]
fn gzip_crlf_a_bom_and_empty_documents_change_nothing() {
    for seed in SEEDS {
        let saved = format!("\u{feff}{seed}\n---\n").replace('\n', "\r\n");
        for other in [gzip(seed.as_bytes()), saved.into()] {
            assert!(read(other).unwrap() == read(seed).unwrap(), "{seed}");
        }
    }
}

#[test]
fn each_variable_has_each_of_its_spellings() {
    for (spellings, value) in [
        ("ds.meta_data.hostname ds.meta_data.local_hostname ds.meta_data.name", "box.a"),
        ("ds.meta_data['local-hostname'] ds['meta-data'].hostname v1.local_hostname local_hostname", "box.a"),
        ("ds.meta_data.instance_id v1.instance_id v1['instance-id'] instance_id", "box.a"),
        ("ds.meta_data.local_ipv4 ds.meta_data['local-ipv4']", "10.0.0.7"),
        ("ds.meta_data.provider_id ds.meta_data.providerid", "hostgate://edge/box.a"),
        ("local_hostname.split('.')[0] region|default('box') 'BOX'.lower()", "box"),
    ] {
        for spelling in spellings.split(' ') {
            assert_eq!(render(&format!("{{{{ {spelling} }}}}")).as_deref(), Ok(value), "{spelling}");
        }
    }
}

#[test]
fn statements_leave_no_empty_lines_and_only_a_header_makes_a_template() {
    let script = "#!/bin/sh\necho SECRET1 SECRET\necho BOX2 SECRET\necho SECRET3 SECRET\necho BOX4 SECRET\n";
    assert_eq!(read(SEEDS[2]).unwrap().runcmd.unwrap(), format!("{script}echo ${{#SECRET}}\n"));
    assert_eq!(read("#cloud-config\nruncmd: ['{{ a }}']").unwrap().runcmd.unwrap(), "#!/bin/sh\n{{ a }}\n");
}

#[test]
fn weighing_values_changes_no_result() {
    let context = || minijinja::context! { a => 2, none_left => 0 };
    for template in [
        "{% for x in [a, 3] if x > a %}{{ x }}{{ loop.previtem is defined }}{% else %}none{% endfor %}",
        "{% if none_left %}1{% elif a + 1 == 3 %}2{% else %}3{% endif %}{{ none_left or a }}{{ a and [a] }}",
        "{{ 1 < a < a * 2 }}{{ a if none_left else (a, a) }}{{ {'k': a}.k }}{% set x, y = a, a %}{{ x + y }}",
        "{% macro f(x, y=a) %}{{ x }}{{ y }}{{ caller() }}{% endmacro %}{% call f(1) %}{{ a }}{% endcall %}",
        "{% for x in [[a], [[1]]] recursive %}{{ loop(x) ~ '.' if x is sequence else x }}{% endfor %}",
        "{% set n = namespace(sum=0) %}{% for x in range(4) %}{% set n.sum = n.sum + x %}{% endfor %}{{ n.sum }}",
        "{% filter upper %}{% with b = 'b' %}{{ b * a }}{% endwith %}{% endfilter %}{{ range(*[1, a]) | list }}",
    ] {
        let plain = minijinja::Environment::new().render_str(template, context()).unwrap();
        assert_eq!(engine::evaluate(minijinja::Environment::new(), template, context()).unwrap(), plain);
    }
}

#[test]
fn an_unknown_variable_is_named() {
    for (template, name) in [
        ("{{ ds.meta_data.public_ipv4 }}", "ds.meta_data.public_ipv4"),
        ("{% set data = ds.meta_data %}{{ data['zone'] }}", "ds.meta_data.zone"),
        ("{{ ds.ec2.zone }}", "ds.ec2"),
        ("{% if v1.distro == 'SECRET' %}{% endif %}", "v1.distro"),
        ("{% for key in keys %}{% endfor %}", "keys"),
        ("{{ region | upper }}", "region"),
        ("{{ 'SECRET' ~ region }}", "region"),
        ("{{ 'SECRET' + region }}", "region"),
        ("{{ region.lower() }}", "region"),
        ("{{ [region] | join }}", "region"),
    ] {
        assert_eq!(render(template), Err(Refusal::UnknownVariable { line: 6, name: format!("`{name}`") }));
    }
    let variables =
        Variables { host: ObjectKey::new("edge", "box"), local_ipv4: None, kubernetes_version: None };
    assert_refused(parse(b"## template: jinja\n{{ ds.meta_data.local_ipv4 }}", &variables), "default route");
}

#[test]
fn a_runaway_template_is_stopped() {
    let doubled = |start: &str, step: &str| format!("{{% set a = {start} %}}") + &step.repeat(64);
    for template in [
        "{{ 'x' * 10**9 }}".into(),
        "{{ ('x' * 10**5).replace('x', 'x' * 10**5) }}".into(),
        "{{ 'x' | indent(10**10, true) }}".into(),
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(),
        doubled("'x'", "{% set a = a ~ a %}"),
        doubled("[1]", "{% set a = a + a %}") + "{{ a | join }}",
        doubled("[1]", "{% set a = [a, a] %}") + "{{ a }}",
        doubled("[1]", "{% set a = dict(x=a, y=a) %}") + "{{ a == a }}",
        "{{ [[['x' * 999] * 999] * 999] * 999 }}".into(),
        "{% set n = namespace() %}{% set n.a = n %}{{ n }}".into(),
        "{% set n = namespace(a=1) %}{% for _ in range(9999) %}{% set n.a = [n.a] %}{% endfor %}".into(),
        format!("{{{{ 1{} }}}}", "+a".repeat(200_000)),
        format!("{{{{ {}1 }}}}", "not ".repeat(200_000)),
    ] {
        assert_eq!(render(&template), Err(Refusal::RunawayTemplate), "{template:.80}");
    }
    for template in ["{{ range(10**12) | list }}", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"] {
        assert_refused(render(template), "line 6 of its template fails (invalid operation)");
    }
    assert_eq!(render(&"x".repeat(4_000_000)).map(|text| text.len()), Ok(4_000_000));
}

#[test]
fn the_deepest_expression_that_is_allowed_fits_the_stack() {
    assert_eq!(render(&format!("{{{{ {}1 }}}}", "- ".repeat(9_990))).as_deref(), Ok("1"));
    assert_eq!(render(&format!("{{{{ 'a'{} }}}}", "|lower".repeat(4_990))).as_deref(), Ok("a"));
}

#[test]
fn bombs_and_oversized_data_are_refused() {
    let zeros = gzip(&vec![0; 1 << 20]);
    assert_eq!(read(zeros.repeat(1000)).err(), Some(Refusal::TooLarge));
    assert_eq!(read(vec![b'#'; MAX_DOCUMENT_BYTES + 1]).err(), Some(Refusal::TooLarge));
    let long = format!("{{% for _ in range(5000) %}}{}{{% endfor %}}", "x".repeat(900));
    assert_eq!(render(&long), Err(Refusal::TooLarge));

    let packed =
        |mebibytes| format!("encoding: gz+b64, content: {}", BASE64_STANDARD.encode(zeros.repeat(mebibytes)));
    assert_eq!(file(&packed(16)).unwrap().content.len(), files::MAX_TOTAL_BYTES);
    assert_eq!(file(&packed(1000)).err(), Some(Refusal::FilesTooLarge));
    let repeated = format!("write_files: [&a {{path: /a, {}}}{}]", packed(1), ", *a".repeat(1000));
    assert_eq!(jinja(&repeated).err(), Some(Refusal::FilesTooLarge));

    let laughs: String = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let wide = format!("runcmd: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(1000));
    for yaml in [format!("runcmd:\n- &a0 x\n{laughs}"), wide, format!("runcmd:\n{}", "- ".repeat(100_000))] {
        assert_eq!(jinja(&yaml).err(), Some(Refusal::RunawayYaml));
    }
}

#[test]
fn what_is_not_carried_out_is_refused_by_name() {
    assert_refused(
        jinja("disk_setup: [SECRET]\nruncmd: []\nfs_setup:"),
        "`disk_setup` on line 3, `fs_setup` on line 5, and only",
    );
    assert_refused(jinja("SECRET.0123456789abcdef: 1"), "(not shown) on line 3");
    assert_refused(file("source: {uri: SECRET}"), "line 3 gives a file `source`");
    assert_eq!(read(r#"{"ignition":{"version":"2.3.0"}}"#).err(), Some(Refusal::Ignition));
    assert_eq!(read(b"\x1f\x8bSECRET").err(), Some(Refusal::DamagedGzip));
    for other in [&b""[..], b"#!/bin/sh\n", b"#cloud-config-archive\n", b"runcmd: []", b"#cloud-config\n\xff"]
    {
        assert_eq!(read(other).err(), Some(Refusal::NotCloudConfig));
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_without_its_text() {
    for (body, words) in [
        ("runcmd: ['${#SECRET[@]}']", "{% raw %}"),
        ("{{ 'SECRET' | SECRET }}", "line 3 of its template fails (unknown filter)"),
        ("runcmd: [*SECRET]", "line 3: it is not valid YAML"),
        ("runcmd: &SECRET [*SECRET]", "line 3: an alias"),
        ("runcmd: [!SECRET a]", "line 3: a tag"),
        ("runcmd: []\n---\nSECRET", "line 5: there must be only one"),
        ("SECRET", "line 3: it must be a map"),
        ("runcmd: SECRET", "must be lists"),
        ("runcmd:\n- echo SECRET: b", "line 4: a command must be"),
        ("bootcmd: [[a, [SECRET]]]", "words must be strings"),
        ("write_files: SECRET", "must be a list"),
        ("write_files: [SECRET]", "must be a map"),
        ("write_files: [{content: SECRET}]", "needs a path"),
        ("write_files: [{path: /a/..}]", "needs a path"),
    ] {
        assert_refused(jinja(body), words);
    }
    for (fields, words) in [
        ("content: 1", "must be a string"),
        ("content: a, encoding: SECRET", "encoding must be"),
        ("content: SECRET!, encoding: base64", "not base64"),
        ("content: SECRET, encoding: gzip", "not gzip"),
        ("permissions: SECRET", "must be octal"),
        ("permissions: '0689'", "must be octal"),
        ("permissions: '10000'", "must be octal"),
        ("owner: 0", "owner must be"),
        ("append: SECRET", "true or false"),
    ] {
        assert_refused(file(fields), words);
    }
}

#[test]
fn every_encoding_is_decoded() {
    let packed = BASE64_STANDARD.encode(gzip(b"hello"));
    for (encodings, content) in [
        ("text/plain|''|null", "hello".into()),
        ("b64|base64|' Base64 '", "\"aGVs\\nbG8=\\n\"".into()),
        ("gz|gzip", format!("!!binary {packed}")),
        ("gz+b64|gz+base64|gzip+b64|gzip+base64", packed.clone()),
    ] {
        for encoding in encodings.split('|') {
            assert_eq!(file(&format!("encoding: {encoding}, content: {content}")).unwrap().content, b"hello");
        }
    }
    assert_eq!(file("encoding: gzip").unwrap().content, b"");
}

#[test]
fn permissions_and_owners_are_read_as_cloud_init_reads_them() {
    for (text, mode) in [
        ("0640", 0o640),
        ("'640'", 0o640),
        ("0o640", 0o640),
        ("416", 0o640),
        ("'4755'", 0o4755),
        ("''", 0o644),
    ] {
        assert_eq!(file(&format!("permissions: {text}")).unwrap().mode, mode, "{text}");
    }
    for (fields, user, group) in [
        ("", Some("root"), Some("root")),
        ("owner: 'a : b'", Some("a"), Some("b")),
        ("owner: a", Some("a"), None),
        ("owner: 'none:b'", None, Some("b")),
        ("owner: null", None, None),
    ] {
        let file = file(fields).unwrap();
        assert_eq!((file.user.as_deref(), file.group.as_deref()), (user, group), "{fields}");
    }
}

#[test]
fn deferred_files_go_last_and_list_commands_are_quoted() {
    let config = read(SEEDS[1]).unwrap();
    let files: Vec<_> = config.files.iter().map(|file| (file.path.to_str().unwrap(), file.append)).collect();
    assert_eq!(files, [("a", true), ("d", false), ("e", false), ("c", true)]);
    assert!(config.files.iter().all(|file| file.content == b"SECRET"));
    assert_eq!(config.runcmd.unwrap(), "#!/bin/sh\n'echo' 'SECRET'\\''s' '16' '90' '0.5' 'True' 'None'\n");
    let script = jinja("runcmd: [[0644, '0644', 089, y, 1e3, 1.2.3, 80:80, -1_0, 2020-01-02], null]");
    let words = "'420' '0644' '089' 'y' '1e3' '1.2.3' '80:80' '-10' '2020-01-02'";
    assert_eq!(script.unwrap().runcmd.unwrap(), format!("#!/bin/sh\n{words}\n"));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_document_is_read_or_refused_without_being_quoted(
        seed in prop::sample::select(&SEEDS[..]),
        edits in prop::collection::vec((any::<Index>(), 0..4usize, r#"[-\n {}%#\[\]:&*!|'"<.,0a]{0,3}"#), 1..4),
    ) {
        // Unlike SECRET, this does not look like a name.
        let mut data = seed.replace("SECRET", "s3cr3t0k3n").into_bytes();
        for (at, removed, inserted) in edits {
            let at = at.index(data.len());
            data.splice(at..data.len().min(at + removed), inserted.bytes());
        }
        match read(&data) {
            Ok(config) => {
                let is_below_root = |file: &File| file.path.is_relative() && !file.path.iter().any(|name| name == "..");
                prop_assert!(config.files.iter().all(is_below_root));
            }
            Err(refusal) => prop_assert!(!refusal.to_string().contains("s3cr3t0k3n"), "{refusal}"),
        }
    }
}

#[test]
fn a_users_text_cannot_leave_its_line_or_its_column() {
    for (yaml, words) in [
        (r#"users: [{name: a, sudo: "ALL\nb ALL=(ALL) ALL"}]"#, "one line"),
        (r"users: [{name: a, sudo: 'ALL\'}]", "backslash"),
        (r#"users: [{name: a, ssh_authorized_keys: ["a\rb"]}]"#, "one line"),
        ("users: [{name: a, passwd: 'x:0'}]", "colon"),
        ("users: [{name: '%sudo'}]", "name of a user"),
        ("users: [{name: a, groups: 'b, --root'}]", "name of a user"),
        ("users: [{name: a, homedir: /home/../etc}]", "full path"),
        ("users: [{name: a, snapuser: b}]", "gives a user `snapuser`"),
        ("users: [default]", "a user must be a map"),
        ("ntp: {servers: ['a b']}", "a name or an address"),
        (r#"mounts: [[a, "/b\nc /d"]]"#, "one line"),
        ("mounts: [[a, /b, c, d, e]]", "numbers"),
    ] {
        let variables =
            Variables { host: ObjectKey::new("edge", "box"), local_ipv4: None, kubernetes_version: None };
        let refusal =
            parse(format!("#cloud-config\n{yaml}").as_bytes(), &variables).err().unwrap().to_string();
        assert!(refusal.contains(words), "{yaml}: {refusal}");
    }
}
