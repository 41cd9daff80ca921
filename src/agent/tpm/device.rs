//! One conversation with a TPM, over a device or a Unix socket. Its errors are in plain words.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{fs::FileTypeExt, net::UnixStream},
    },
    path::Path,
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tpm2_protocol::{
    basic::TpmHandle,
    data::{TpmCap, TpmCc, TpmRcBase, TpmRh, TpmSt, TpmsAuthCommand, TpmuCapabilities},
    frame::{
        TpmFlushContextCommand, TpmFlushContextResponse, TpmFrame, TpmGetCapabilityCommand,
        TpmGetCapabilityResponse, TpmResponse, TpmUnmarshalBody, tpm_marshal_command,
    },
};

use crate::crypto::tpm::wire::{MAX_FRAME_BYTES, marshal};

/// For the first answer. A socket that another program is using takes the connection, and says nothing.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// Some chips need a minute to derive an RSA key.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(3);
const TRIES: usize = 20;
/// The first handles of loaded objects, and of loaded sessions.
const LOADED: [u32; 2] = [0x8000_0000, 0x0200_0000];

pub struct Device(File);

/// The empty password, which is all that hostgate's keys have.
pub fn no_password() -> TpmsAuthCommand {
    TpmsAuthCommand { session_handle: hierarchy(TpmRh::Pw), ..TpmsAuthCommand::default() }
}

pub fn hierarchy(which: TpmRh) -> TpmHandle {
    (which as u32).into()
}

impl Device {
    /// Nothing that `talk` loads stays loaded.
    pub fn with<T>(path: &Path, talk: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let conversation = || {
            let mut device = Self::open(path)?;
            let outcome = talk(&mut device);
            let flushed = device.flush_all();
            outcome.and_then(|outcome| flushed.map(|()| outcome))
        };
        conversation().with_context(|| format!("cannot use the TPM {}", path.display()))
    }

    fn open(path: &Path) -> Result<Self> {
        let kind = path.metadata().map_err(in_plain_words)?.file_type();
        // Commands would be written into any other file.
        ensure!(
            kind.is_socket() || kind.is_char_device(),
            "it is neither a device nor a socket; try /dev/tpmrm0"
        );
        let socket =
            kind.is_socket().then(|| UnixStream::connect(path)).transpose().map_err(in_plain_words)?;
        let mut device = Self(match &socket {
            Some(socket) => OwnedFd::from(socket.try_clone()?).into(),
            None => File::options().read(true).write(true).open(path).map_err(in_plain_words)?,
        });
        // The kernel has time limits of its own for a device.
        let limit = |time| socket.iter().try_for_each(|socket| socket.set_read_timeout(Some(time)));
        limit(GREETING_TIMEOUT)?;
        // Without a resource manager, what a killed agent had loaded is still there, and the TPM has room for three.
        // With one, this sees nothing of other programs.
        device.flush_all()?;
        limit(COMMAND_TIMEOUT)?;
        Ok(device)
    }

    pub fn flush(&mut self, flush_handle: TpmHandle) -> Result<()> {
        self.call::<TpmFlushContextResponse>(&TpmFlushContextCommand { handles: [], flush_handle }, &[])
            .map(drop)
    }

    fn flush_all(&mut self) -> Result<()> {
        for first in LOADED {
            let command = TpmGetCapabilityCommand {
                handles: [],
                cap: TpmCap::Handles,
                property: first.into(),
                property_count: 64.into(),
            };
            let answer: TpmGetCapabilityResponse = self.call(&command, &[])?;
            let TpmuCapabilities::Handles(handles) = answer.capability_data.data else { bail!(NOT_A_TPM) };
            handles.iter().try_for_each(|handle| self.flush(*handle))?;
        }
        Ok(())
    }

    pub fn call<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        sessions: &[TpmsAuthCommand],
    ) -> Result<R> {
        let tag = if sessions.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        let request = marshal(|writer| tpm_marshal_command(command, tag, sessions, writer))?;
        for _ in 0..TRIES {
            let answer = self.exchange(&request).map_err(in_plain_words)?;
            let response = TpmResponse::cast(&answer).map_err(|_| anyhow!(NOT_A_TPM))?;
            let code = response.rc().map_err(|_| anyhow!(NOT_A_TPM))?;
            match code.base() {
                TpmRcBase::Success => return response.unmarshal().map_err(|_| anyhow!(NOT_A_TPM)),
                TpmRcBase::Retry | TpmRcBase::Yielded | TpmRcBase::Testing | TpmRcBase::NvRate => {
                    sleep(Duration::from_millis(100))
                }
                base => bail!("{} ({code})", refusal(command.cc(), base)),
            }
        }
        bail!(BUSY)
    }

    /// A device wants each command in one write, and gives the answer in one read. A socket may split it.
    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(request)?;
        let (mut answer, mut piece) = (Vec::new(), [0; MAX_FRAME_BYTES]);
        let stated = |answer: &[u8]| Some(u32::from_be_bytes(answer.get(2..6)?.try_into().ok()?) as usize);
        while stated(&answer).is_none_or(|length| answer.len() < length && length <= MAX_FRAME_BYTES) {
            match self.0.read(&mut piece)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => answer.extend(piece.iter().take(length)),
            }
        }
        Ok(answer)
    }
}

const NOT_A_TPM: &str = "it does not answer as a TPM 2.0 does";
const BUSY: &str = "it is busy; stop the program that is using it, or share it through /dev/tpmrm0";

fn in_plain_words(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("it does not exist; switch the TPM on in the firmware, or correct the path")
        }
        ErrorKind::PermissionDenied => anyhow!("this user may not open it; run as root, or in the group tss"),
        ErrorKind::ResourceBusy | ErrorKind::WouldBlock | ErrorKind::TimedOut => anyhow!(BUSY),
        ErrorKind::ConnectionRefused => anyhow!("nothing listens on it; start the TPM"),
        ErrorKind::UnexpectedEof => anyhow!(NOT_A_TPM),
        _ => error.into(),
    }
}

fn refusal(command: TpmCc, code: TpmRcBase) -> &'static str {
    match (command, code) {
        (_, TpmRcBase::Lockout) => {
            "it is locked out after wrong passwords; wait, or run `tpm2_dictionarylockout -c`"
        }
        (_, TpmRcBase::BadAuth | TpmRcBase::AuthFail) => {
            "its owner or endorsement hierarchy has a password, which the agent cannot give; remove it"
        }
        (_, TpmRcBase::Hierarchy | TpmRcBase::Disabled) => {
            "its owner or endorsement hierarchy is switched off; switch it on in the firmware"
        }
        (_, TpmRcBase::Initialize | TpmRcBase::Failure) => "it has not started; power the machine off and on",
        (_, TpmRcBase::ObjectMemory | TpmRcBase::SessionMemory | TpmRcBase::SessionHandles) => BUSY,
        (TpmCc::Load, _) => {
            "it does not know this host's key: it was cleared, or the state folder is another machine's; \
             move state.json away, and join again with a token"
        }
        (TpmCc::ActivateCredential, _) => "the challenge is not for this TPM and key",
        _ => "it has refused a command",
    }
}
